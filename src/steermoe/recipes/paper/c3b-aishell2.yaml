extends: [c3b, w2v-bert, aishell2]
