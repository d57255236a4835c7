# The sound classifier of the shipped `whisper`, which it leaves as it is in all else:
#
#   steermoe train whisper-sounds --train sounds.jsonl --train others/train.jsonl
start: whisper
sound_probe: 3
data:
  holdout: 0
augment:
  pause: 0.6
  excerpt: 0.5
  speed: 0.3
  reverb: 0.15
  noise: 0.2
  telephone: 0.1
  gain: 0.3
stages:
  none: {losses: {head: 1}, steps: 0}
