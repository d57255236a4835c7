# A model for your own recordings:
#
#   steermoe train adapt --train mine.jsonl --output runs/mine
#
# It starts from the shipped model. `start=MODEL` names another; `model.encoder=ID model.llm=ID` begins anew.
never_worse: true
data:
  holdout: 0.1
augment:
  speed: 0.3
  noise: 0.1
  gain: 0.3
  silence: 0.02
stages:
  adapt:
    losses: {head: 1}
    lr: {vectors: 5e-2, scales: 2e-3, router: 2e-3}
    steps: 300
    batch_seconds: 45
    patience: 2
run:
  validate_every: 75
