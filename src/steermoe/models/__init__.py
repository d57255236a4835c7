"""The frozen models, and the aligner that joins them."""
