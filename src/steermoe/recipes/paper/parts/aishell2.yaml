# A part: what changes for AISHELL-2.
model:
  instruction: 请逐字转写这段音频。
