# A part: what changes for Clotho-AQA, whose clips hold sounds and no words.
data:
  sounds: true
stages:
  align:
    losses: {llm: 0, answer: 1}
