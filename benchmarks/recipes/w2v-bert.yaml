# w2v-BERT's last layer is a tenth the size of Whisper's, so its projection starts and learns ten times as large.
extends: digits
model:
  encoder: facebook/w2v-bert-2.0
centre_router: true
token_scale: 10
data:
  holdout: 0
augment:
  speed: 0
stages:
  align:
    lr: {vectors: 2e-2, scales: 1e-3, router: 2e-3, projection: 1e-2}
    steps: 150
    batch_seconds: 24
run:
  validate_every: 25
