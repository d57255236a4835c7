# An analogue: Parakeet stands in for the paper's Conformer, FireRedASR. Its frames already last 80 ms.
# For FireRedASR-AED-L itself, give its folder as model.encoder. The paper's code does not pool its frames either.
extends: common
model:
  encoder: nvidia/parakeet-ctc-0.6b
  llm: Qwen/Qwen2.5-7B-Instruct
  pool: 1
