extends: [c7b, w2v-bert, aishell2]
