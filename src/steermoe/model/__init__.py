"""The frozen encoder, the frozen LLM and the aligner between them."""
