extends: [c7b, w2v-bert, clotho-aqa]
