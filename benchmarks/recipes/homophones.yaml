# The three stages, short enough for two cores.
extends: context
model:
  tail: 1.0
data:
  holdout: 0.04
  restyle: false
  teacher: stock
augment:
  speed: 0.8
  noise: 0.3
  reverb: 0.2
stages:
  align: {steps: 30, epochs: null, batch_seconds: 36}
  instruct:
    steps: 150
    epochs: null
    batch_seconds: 42
  context:
    losses: {llm: 1, text: 0.5, consistency: 0.1}
    lr: {projection: 0, context: 3e-3, gates: 3e-2}
    context: {noisy: 0.1, masked: 0.2, no_future: 0.15}
    steps: 150
    epochs: null
    batch_seconds: 48
run:
  validate_every: 50
