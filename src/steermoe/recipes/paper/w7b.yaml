# Whisper-large-v3 with its 30 s window, into Qwen2.5-7B. As it stands, for LibriSpeech.
extends: common
model:
  encoder: openai/whisper-large-v3
  llm: Qwen/Qwen2.5-7B-Instruct
  window: true
