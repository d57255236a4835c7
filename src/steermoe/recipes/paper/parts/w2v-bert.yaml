# A part: the Conformer for anything but English speech, which is all that Parakeet knows.
model:
  encoder: facebook/w2v-bert-2.0
  pool: 4
