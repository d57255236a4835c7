"""Ears for a frozen LLM.

>>> model = steermoe.load()
>>> model.transcribe("call.m4a").text
>>> model.ask("What was agreed?", audio="call.m4a")
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from steermoe.errors import SteerMoEError
from steermoe.transcripts.results import Loss, Segment, Transcript, Update, Word

if TYPE_CHECKING:
    from steermoe.api import Model, load
    from steermoe.corpora import prepare
    from steermoe.evaluation.scoring import score
    from steermoe.training.run import dry_run, train

__all__ = [
    "Loss",
    "Model",
    "Segment",
    "SteerMoEError",
    "Transcript",
    "Update",
    "Word",
    "dry_run",
    "load",
    "prepare",
    "score",
    "train",
]

# Imported on first use, because torch takes seconds to import.
_LAZY = {
    "Model": "api",
    "dry_run": "training.run",
    "load": "api",
    "prepare": "corpora",
    "score": "evaluation.scoring",
    "train": "training.run",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'steermoe' has no attribute {name!r}")
    return getattr(import_module(f"steermoe.{_LAZY[name]}"), name)
