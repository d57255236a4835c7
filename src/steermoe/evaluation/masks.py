"""A picture of who may see what, drawn by the code that decides it, on a sample of three turns."""

from typing import Any

import numpy as np
import torch

from steermoe.decoding.neighbours import Placed, Window
from steermoe.decoding.turns import Heard, Turn
from steermoe.models.encoders.base import Encoded
from steermoe.models.llm.cross_attention import alibi
from steermoe.models.llm.tree import Tree, tree_mask
from steermoe.models.search import Hypothesis
from steermoe.options import Sides

TURNS = ["Who is there?", "Meet Catherine.", "Kathryn, with a K."]
HYPOTHESES = [["Meet", "Catherine", ".", "end"], ["Meet", "Kathryn", ".", "end"]]
PROMPT = ["audio", "context", "instruction"]


def visible_turns(sides: Sides) -> np.ndarray[Any, Any]:
    """(reader, read): whose first pass reaches whose second."""
    window: Window[None] = Window(sides)
    turns = [Turn(text, np.zeros(0, np.float32), session="sample") for text in TURNS]
    heard = [Heard(turn, Encoded(torch.zeros(0), [], []), "en", [Hypothesis(turn.id, 0.0, 1)]) for turn in turns]
    placed = [item for ready in [*map(window.add, heard), window.close()] for item in ready if isinstance(item, Placed)]
    return np.array([[text in [turn.text for turn in item.context.turns] for text in TURNS] for item in placed])


def draw_masks(figure: Any) -> None:
    words = sorted({word for text in HYPOTHESES for word in text})
    tree = Tree.of(len(PROMPT), [[*map(words.index, text)] for text in HYPOTHESES])
    positions = [*PROMPT, *(words[token] for token in tree.tokens)]
    seen = tree_mask([tree], 0, torch.zeros(1, len(positions), 1))["attention_mask"][0, 0] == 0
    context = f"{TURNS[0]} {TURNS[2]}".split()
    panels = [
        ("Turns read, with --context past", visible_turns("past"), TURNS),
        ("Turns read, with --context both", visible_turns("both"), TURNS),
        ("The LLM on the second turn's two hypotheses", seen, positions),
        ("The context encoder (ALiBi, steepest head)", alibi(len(context), torch.device("cpu"))[0].exp(), context),
    ]
    for axes, (title, mask, labels) in zip(figure.subplots(2, 2).flat, panels, strict=True):
        axes.imshow(mask, "Blues", vmin=0, vmax=1.3)
        axes.set_xticks(range(len(labels)), labels, rotation=30, ha="right")
        axes.set_yticks(range(len(labels)), labels)
        axes.set(title=title, xlabel="what is seen", ylabel="what sees it")
