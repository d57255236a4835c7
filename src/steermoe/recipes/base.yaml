# A small model that two CPU cores train in under an hour, from about two hours of speech.
model:
  encoder: openai/whisper-base
  llm: ibm-granite/granite-4.0-350m
  experts: 16
  tail: 0.5
centre_router: false
data:
  sounds: true
  crops: 60
augment:
  join: 0.06
  pause: 0.2
  excerpt: 0.7
  speed: 0.3
  noise: 0.2
  telephone: 0.1
  gain: 0.3
  silence: 0.02
stages:
  steer:
    losses: {head: 1}
    lr: {vectors: 3e-2, router: 2e-3}
    steps: 400
    batch_seconds: 40
run:
  validate_every: 100
