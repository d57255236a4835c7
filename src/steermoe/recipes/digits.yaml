# The published system in small: the LLM writes from audio tokens alone, with no draft.
# It learns the Free Spoken Digit Dataset in minutes on two cores:
#
#   steermoe train digits --train digits/train.jsonl
model:
  encoder: openai/whisper-base
  llm: HuggingFaceTB/SmolLM2-135M-Instruct
  experts: 8
  instruction: Transcribe.
centre_router: false
data:
  restyle: false
augment:
  speed: 0.5
  gain: 0.3
stages:
  align:
    losses: {llm: 1}
    lr: {vectors: 3e-2, router: 1e-3, projection: 1e-3}
    epochs: 4
    batch_seconds: 48
run:
  validate_every: 100
