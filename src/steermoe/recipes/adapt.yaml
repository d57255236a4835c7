# A model for your own recordings:
#
#   steermoe train adapt --train mine.jsonl --output runs/mine
#
# It starts from `default`, or from `whisper` if most of the data is in a language that Parakeet lacks.
# `start=MODEL` names another; `model.encoder=ID model.llm=ID` begins anew.
fallback_recipe: adapt-whisper
never_worse: true
data:
  holdout: 0.08
augment:
  speed: 0.3
  noise: 0.1
  silence: 0.02
stages:
  adapt:
    losses: {head: 1}
    lr: {vectors: 6e-2, scales: 0, router: 5e-4}
    steps: 240
    epochs: 4
    batch_seconds: 40
    patience: 2
run:
  validate_every: 80
