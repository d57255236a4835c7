# The rescorer of the shipped `whisper`, whose aligner and language identifier it leaves as they are:
#
#   steermoe train whisper-decoding --train librispeech.jsonl 'data.dev=[dutch.jsonl, czech.jsonl]'
start: whisper
data:
  holdout: 0.025
  decode_up_to: 1000
stages:
  none: {losses: {head: 1}, steps: 0}
run:
  evidence: text
