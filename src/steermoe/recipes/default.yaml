# The shipped `default`; its card has the data. It takes a little over an hour on two CPU cores.
#
#   steermoe train default --train librispeech.jsonl --train accents.jsonl --train multilingual.jsonl \
#       --train languages.jsonl --train mandarin.jsonl --train sounds.jsonl --train replies.jsonl \
#       'data.dev=[dutch.jsonl, czech.jsonl]'
#
# Rows in languages that Parakeet lacks teach the language identifier alone.
# The recipe `ears` then adds the audio tokens.
model:
  encoder: nvidia/parakeet-tdt-0.6b-v3
  llm: ibm-granite/granite-4.0-350m
  experts: 48
  language_layer: 10
  fallback: whisper
  tail: 0.2
  skip_silence: true
  pool: 50
  rank: 32
language_probe: 200
fit_keywords: true
data:
  holdout: 0.07
  sounds: true
  phrases: 2
  phrases_up_to: 3.8
  repeats: [1, 3]  # the second manifest is accented speech, which the stock model does worst on
  balance: 0.3
augment:
  pause: 0.1
  excerpt: 0.5
  speed: 0.6
  reverb: 0.2
  noise: 0.4
  telephone: 0.3
  silence: 0.01
stages:
  steer:
    losses: {head: 1}
    lr: {vectors: 3e-2, scales: 0, router: 5e-4}
    steps: 320
    batch_seconds: 80
run:
  validate_every: 320
  save_every: 10
