# The ablation through the LLM: the published system on strings of digits.
extends: digits
data:
  holdout: 0
augment:
  speed: 0
  gain: 0
stages:
  align:
    lr: {lora: 5e-3}
    steps: 170
    batch_seconds: 18
