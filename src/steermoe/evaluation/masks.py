"""Who may see what, recorded as a model rescores the second of three sample turns."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from steermoe.decoding.neighbours import InContext, Window
from steermoe.decoding.rescoring import llm_scores
from steermoe.decoding.turns import Turn
from steermoe.models.llm.context import Context, Neighbour, transcription_prompt
from steermoe.models.model import SteerMoE
from steermoe.options import Sides

TURNS = ["Who is there?", "Meet Catherine.", "Kathryn, with a K."]
HYPOTHESES = ["Meet Catherine.", "Meet Kathryn."]


class Panel(NamedTuple):
    title: str
    mask: Tensor  # (what sees, what is seen), from 0 to 1
    labels: Sequence[str]


@dataclass(frozen=True)
class _Said:
    turn: Turn

    def as_neighbour(self) -> Neighbour:
        return Neighbour(self.turn.id)


def _contexts(sides: Sides) -> list[Context]:
    window: Window[_Said] = Window(sides)
    turns = [_Said(Turn(text, np.zeros(0, np.float32), session="sample")) for text in TURNS]
    ready = [*(item for turn in turns for item in window.add(turn)), *window.flush()]
    return [item.context.readable() for item in ready if isinstance(item, InContext)]


def _turn_panel(sides: Sides) -> Panel:
    seen = [[text in [turn.text for turn in context.turns] for text in TURNS] for context in _contexts(sides)]
    return Panel(f"Turns read, with --context {sides}", torch.tensor(seen), TURNS)


@torch.inference_mode()
def _llm_panels(model: SteerMoE) -> list[Panel]:
    llm, attention = model.fast_llm, model.aligner.attention
    prompt = transcription_prompt(llm, model.config.architecture, None, _contexts("both")[1], "en")
    embeddings, panels = llm.model.get_input_embeddings(), []
    tokens: list[int] = []

    def labels(count: int) -> list[str]:
        return [repr(llm.chat.tokenizer.decode([token]))[1:-1].replace("$", r"\$") for token in tokens[-count:]]

    def note_tokens(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        tokens.extend(inputs[0].flatten().tolist())

    def note_mask(_: nn.Module, __: Any, inputs: dict[str, Any]) -> None:
        if "inputs_embeds" in inputs:
            count, bias = inputs["inputs_embeds"].shape[1], inputs.get("attention_mask")
            # An LLM that cannot take a tree of hypotheses gets each in a row of its own, and masks it itself.
            seen = torch.ones(count, count).tril() if bias is None else bias[-1, 0, :, -count:] == 0
            panels.append(Panel("The LLM on the second turn's hypotheses", seen.cpu(), labels(count)))

    def note_bias(_: nn.Module, inputs: tuple[Tensor, Tensor]) -> None:
        weights = inputs[1][0].exp().cpu()
        panels.append(Panel("The context encoder (ALiBi, steepest head)", weights, [*map(str, range(len(weights)))]))

    llm_scores(llm, [prompt], [HYPOTHESES], np.inf)  # so that the LLM has read the opening that all prompts share
    with ExitStack() as hooks:
        hooks.enter_context(embeddings.register_forward_pre_hook(note_tokens))
        hooks.enter_context(llm.model.register_forward_pre_hook(note_mask, with_kwargs=True))
        for block in attention.encoder.blocks[:1] if attention else ():
            hooks.enter_context(block.register_forward_pre_hook(note_bias))
        llm_scores(llm, [prompt], [HYPOTHESES], np.inf)
    return panels


def masks_in_use(model: SteerMoE) -> list[Panel]:
    with model.lock:
        return [
            _turn_panel("past"),
            _turn_panel("both"),
            *(_llm_panels(model) if model.config.architecture.llm else ()),
        ]


def draw_panels(figure: Any, panels: Sequence[Panel]) -> None:
    for index, (title, mask, labels) in enumerate(panels):
        axes = figure.add_subplot(2, 2, index + 1, title=title, xlabel="what is seen", ylabel="what sees it")
        size = min(10, 280 / len(labels))  # points
        axes.imshow(mask.float(), "Blues", vmin=0, vmax=1.3)
        axes.set_xticks(range(len(labels)), labels, rotation=90, fontsize=size)
        axes.set_yticks(range(len(labels)), labels, fontsize=size)
