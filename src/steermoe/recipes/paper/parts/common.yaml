# What every system of the SteerMoE tables shares. The learning rates and the clipping are the defaults.
model:
  experts: 8
centre_router: false
data:
  restyle: false
stages:
  align:
    losses: {llm: 1}
    epochs: 10
    batch_seconds: 480
run:
  workers: 8
