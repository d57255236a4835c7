# Cross-attention for a finished model, by default the shipped one. It trains on text alone, for `joint`:
#
#   steermoe train context-only --train conversations.jsonl
model:
  attention: {}
data:
  teacher: start
stages:
  context:
    losses: {text: 1}
    lr: {context: 1e-3, gates: 1e-2}
    context: {through: attention}
    epochs: 3
