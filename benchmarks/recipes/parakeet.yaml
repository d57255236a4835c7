# A few steps through Parakeet's own CTC layer.
model:
  encoder: nvidia/parakeet-ctc-0.6b
centre_router: false
data:
  holdout: 0
  restyle: false
  decode_up_to: 0
stages:
  steer:
    losses: {head: 1}
    steps: 20
    batch_seconds: 24
