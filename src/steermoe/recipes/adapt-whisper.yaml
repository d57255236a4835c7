# What `adapt` hands over to for a language that Parakeet lacks, or for a model that its language does not steer.
default_start: whisper
model:
  tail: 1.0  # one domain needs less than the shipped model's, and each step then holds more speech
never_worse: true
data:
  holdout: 0.08
augment:
  speed: 0.4
  noise: 0.1
  gain: 0.3
  silence: 0.02
stages:
  adapt:
    losses: {head: 1}
    lr: {vectors: 8e-2, scales: 2e-3, router: 3e-3}
    steps: 520
    epochs: 6
    batch_seconds: 32
    patience: 2
run:
  validate_every: 130
