extends: [c3b, w2v-bert, clotho-aqa]
