# The rescorer of the shipped `default`, whose aligner and language identifier it leaves as they are:
#
#   steermoe train decoding --train librispeech.jsonl \
#       'data.dev=[dutch.jsonl, czech.jsonl, interviews.jsonl, lookalikes/dev.jsonl]'
data:
  holdout: 0.4
stages:
  none: {losses: {head: 1}, steps: 0}
run:
  evidence: text
