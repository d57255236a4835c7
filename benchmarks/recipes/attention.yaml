# Cross-attention for `default`, with negatives and keywords:
#
#   steermoe train benchmarks/recipes/attention.yaml --train dialogues/open.jsonl --train dutch.jsonl \
#       --train czech.jsonl 'data.dev=[dialogues/dev.jsonl]'
extends: context-only
data:
  holdout: 0.03
stages:
  context:
    lr: {context: 3e-3, gates: 3e-2}
    context: {noisy: 0, masked: 0.2, no_future: 0.15, wrong: 0.2, keywords: 0.2}
    steps: 240
    epochs: null
    batch_seconds: 48
run:
  validate_every: 80
  evidence: text
