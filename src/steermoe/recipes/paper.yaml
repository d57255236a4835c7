# The shipped `paper`, whose card has the data: steering, one projection, and an LLM that writes from audio tokens alone.
#
#   steermoe train paper --train librispeech.jsonl
model:
  encoder: nvidia/parakeet-ctc-0.6b
  llm: ibm-granite/granite-4.0-350m
  experts: 8
  audio_tokens: compressed
  rank: 1024
  tail: 0.2
  instruction: ""  # the cue takes its place
decode: llm
data:
  lowercase: true
augment:
  silence: 0.01
stages:
  project:
    losses: {llm: 1}
    lr: {vectors: 0, router: 0, projection: 2e-5, bias: 2e-3, cue: 1e-2, reduction: 0}
    regress: 260
    keep_frames: true
    steps: 600
    warmup: 0.01
    batch_seconds: 30
  steer:
    losses: {llm: 1, head: 0.3}  # the decoder has to go on finding the blanks
    lr: {vectors: 3e-3, scales: 0, router: 3e-4, projection: 2e-6, bias: 2e-4, cue: 1e-3, reduction: 0}
    steps: 40
    batch_seconds: 30
run:
  validate_every: 100
