"""One process and one copy of the LLM, behind OpenAI's API."""
