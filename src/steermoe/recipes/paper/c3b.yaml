extends: c7b
model:
  llm: Qwen/Qwen2.5-3B-Instruct
