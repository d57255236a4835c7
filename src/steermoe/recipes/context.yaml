# Context from both directions for the system that writes from audio tokens, in three stages:
#
#   steermoe train context --train conversations.jsonl
#
# Rows need a `session` and a `turn`. For a finished model, `context-only` trains the last stage alone.
model:
  encoder: openai/whisper-base
  llm: HuggingFaceTB/SmolLM2-135M-Instruct
  tail: 0.5
  instruction: Transcribe.
  attention: {audio: 0.1}  # `null`, with `stages.context.steps=0`, leaves context in the prompt
data:
  balance: 1
augment:
  speed: 0.5
  noise: 0.1
  gain: 0.3
stages:
  align:
    losses: {embedding: 1, ctc: 1}
    lr: {vectors: 0, router: 0, projection: 2e-3}
  instruct:
    losses: {llm: 1, head: 0.5, language: 0.1}
    lr: {vectors: 5e-2, scales: 2e-3, router: 2e-3, projection: 1e-3}
    context: {share: 0.3}
    epochs: 4
  context:
    losses: {llm: 1, text: 0.3, consistency: 0.1}
    lr: {vectors: 0, router: 0, projection: 3e-4, context: 1e-3, gates: 1e-2}
    context: {through: attention}
    epochs: 3
run:
  evidence: audio  # the context modules learn far more with audio tokens than without
