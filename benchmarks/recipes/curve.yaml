# The published system on an open vocabulary. Of 10.7 hours of LibriSpeech, each stage sees two.
model:
  encoder: openai/whisper-base
  llm: HuggingFaceTB/SmolLM2-135M-Instruct
  instruction: Transcribe.
data:
  holdout: 0
  restyle: false
  decode_up_to: 0
stages:
  spell:
    losses: {ctc: 1}
    lr: {vectors: 6e-2, scales: 2e-3, router: 2e-3, projection: 1.5e-3}
    epochs: 0.187
    batch_seconds: 30
  write:
    losses: {llm: 1, ctc: 0.3}
    lr: {vectors: 4e-2, scales: 2e-3, router: 1e-3, projection: 1e-3}
    epochs: 0.187
    batch_seconds: 30
run:
  validate_every: 100
  snapshots: true
