extends: [w7b, clotho-aqa]
