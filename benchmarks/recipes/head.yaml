# The ablation through the head: about one epoch of an hour of speech.
model:
  encoder: openai/whisper-base
  tail: 0.5
data:
  holdout: 0
stages:
  steer:
    losses: {head: 1}
    lr: {vectors: 0.1, scales: 2e-3, router: 2e-3, lora: 5e-3}
    steps: 170
    batch_seconds: 24
