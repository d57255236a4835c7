"""Corpora as they are published, turned into manifests."""

from steermoe.corpora.convert import LAYOUTS, Prepared, prepare

__all__ = ["LAYOUTS", "Prepared", "prepare"]
