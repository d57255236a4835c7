"""From a recipe and manifests to a model folder."""
