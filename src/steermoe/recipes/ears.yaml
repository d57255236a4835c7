# Ears for an LLM: audio tokens that are aligned to the first pass of `default`, whose steering stays as it is.
#
#   steermoe train ears --train speech.jsonl model.llm=HuggingFaceTB/SmolLM2-360M-Instruct --output runs/smol
#
# Noise makes the first pass err, so that the frames can learn to tell the LLM where a word is in doubt.
model:
  audio_tokens: aligned
  rank: 32
data:
  hours: 0.7  # these steps hear little more, and the teacher would listen to it all
  decode_up_to: 1000
  balance: 0.3
augment:
  speed: 0.3
  reverb: 0.2
  noise: 0.6
  telephone: 0.2
stages:
  listen:
    losses: {llm: 1}
    lr: {vectors: 0, router: 0, projection: 2e-4, cue: 1e-2}  # a quicker projection blurs the words of unseen voices
    keep_frames: true
    steps: 80
    epochs: 2
run:
  validate_every: 80
