extends: [w7b, aishell2]
