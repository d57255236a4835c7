"""Audio, manifests and batches: what users bring."""
