# The static linear adapter: the projection alone.
extends: c7b
model: {experts: 0}
