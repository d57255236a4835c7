extends: c7b
model: {experts: 4}
