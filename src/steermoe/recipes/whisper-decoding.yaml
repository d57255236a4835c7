# The language identifier and the rescorer of the shipped `whisper`, whose aligner it leaves as it is:
#
#   steermoe train whisper-decoding --train librispeech.jsonl --train accents.jsonl --train mandarin.jsonl \
#       --train multilingual.jsonl --train languages.jsonl 'data.dev=[dutch.jsonl, czech.jsonl, interviews.jsonl]'
start: whisper
language_probe: 200
fit_keywords: true
data:
  holdout: 0.1
augment:
  speed: 0.3
  reverb: 0.15
  noise: 0.3
  telephone: 0.2
stages:
  none: {losses: {head: 1}, steps: 0}
run:
  evidence: text
