"""The frozen LLM, its prompts, and the ways in which context reaches it."""
