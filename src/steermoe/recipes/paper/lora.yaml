# The baseline of 15.5M parameters: LoRA on attention and feed-forward layers, with no steering.
extends: w7b
model: {experts: 0, lora: 21}
