"""Looking inside the aligner: its size, and which experts fire where."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from steermoe.decoding.identification import identify_whole
from steermoe.decoding.languages import choose_languages
from steermoe.decoding.neighbours import InContext
from steermoe.decoding.turns import Turn
from steermoe.errors import SteerMoEError
from steermoe.evaluation.masks import Panel, draw_panels, masks_in_use
from steermoe.files import write_atomically
from steermoe.manifest import StrPath
from steermoe.models.aligner import LanguageSteering
from steermoe.models.llm.context import Context
from steermoe.models.model import SteerMoE

MOST_GROUPS = 12
GROUP_CLIPS = 20

Array = NDArray[np.float32]


@dataclass(frozen=True)
class Inspection:
    parameters: dict[str, int]  # trained, by group
    scales: list[float]  # by layer
    shares: dict[str, Array]  # for each group of clips, the mean gates: (layers, experts)
    entropy: dict[str, Array]  # and the mean entropy of a frame's gates, in bits: (layers,)
    timeline: Array | None  # of a lone clip: (layers, frames, experts)
    seconds: float  # that the timeline covers
    masks: Callable[[], list[Panel]]  # found on demand, since that loads the LLM

    def summary(self) -> str:
        counts = {**self.parameters, "trained in all": sum(self.parameters.values())}
        lines = [f"{name:<16}{count:>12,}" for name, count in counts.items()]
        if self.scales:
            lines += ["", "layer  scale" + "".join(f"  {f'bits ({name})':>10}" for name in self.entropy)]
        for layer, scale in enumerate(self.scales):
            bits = "".join(f"  {row[layer]:>{max(10, len(name) + 7)}.2f}" for name, row in self.entropy.items())
            lines.append(f"{layer:>5}{scale:>7.2f}{bits}")
        return "\n".join(lines)

    def draw(self, path: StrPath) -> None:
        """A PNG of the layer scales, the gates' entropy, and the experts over time or by group."""
        if not self.scales:
            raise SteerMoEError("this model has no steering to draw")
        rows = -(-len(self.shares) // 2)
        figure = _figure(3 + 3 * rows)
        grid, layers = figure.add_gridspec(1 + rows, 2), range(len(self.scales))
        figure.add_subplot(grid[0, 0], title="Layer scales", xlabel="layer", xticks=layers).bar(layers, self.scales)
        if self.entropy:
            axes = figure.add_subplot(grid[0, 1], title="Gate entropy", xlabel="layer", ylabel="bits", xticks=layers)
            for name, bits in self.entropy.items():
                axes.plot(bits, marker=".", label=name)
            axes.set_ylim(bottom=0)
            axes.legend(ncols=3, fontsize="small")
        if self.timeline is not None:
            axes = figure.add_subplot(grid[1, :], title="The strongest expert", xlabel="seconds", ylabel="layer")
            extent = (0, self.seconds, -0.5, len(layers) - 0.5)
            image = axes.imshow(
                self.timeline.argmax(-1), "turbo", aspect="auto", interpolation="none", origin="lower", extent=extent
            )
            figure.colorbar(image, label="expert")
        else:
            top = max((float(shares.max()) for shares in self.shares.values()), default=1)
            for index, (name, shares) in enumerate(self.shares.items()):
                axes = figure.add_subplot(grid[1 + index // 2, index % 2], title=name, xlabel="expert", ylabel="layer")
                figure.colorbar(axes.imshow(shares, aspect="auto", origin="lower", vmin=0, vmax=top), label="mean gate")
        _save(figure, path)

    def draw_masks(self, path: StrPath) -> None:
        """A PNG of the attention masks of a three-turn sample."""
        draw_panels(figure := _figure(10), self.masks())
        _save(figure, path)


def _figure(height: float) -> Any:
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        raise SteerMoEError("pictures need matplotlib: install steermoe with its extra, [plot]") from error
    return Figure(figsize=(11, height), layout="constrained")


def _save(figure: Any, path: StrPath) -> None:
    figure.savefig(picture := BytesIO(), format="png", dpi=110)
    write_atomically(Path(path), picture.getvalue())


@torch.inference_mode()
def _gates(model: SteerMoE, turn: Turn) -> Tensor:
    """(layers, frames, experts), over the clip without its padding."""
    steering, encoder, found = model.aligner.steering, model.encoder, []
    assert steering is not None
    chosen = {}
    if isinstance(steering, LanguageSteering):
        (choice,) = choose_languages(model, [InContext(identify_whole(model, [turn])[0], Context())])
        chosen["languages"] = steering.indices([choice.language])

    def record(layer: int, hidden: Tensor) -> Tensor:
        found.append(steering.gates(layer, hidden, **chosen)[0, : 1 + int(turn.seconds * encoder.frame_rate)])
        return steering(layer, hidden, **chosen)

    with model.lock:
        encoder.run_steered([turn.samples], record)
    return torch.stack(found).cpu()


def inspect(model: SteerMoE, groups: Mapping[str, Iterable[Turn]]) -> Inspection:
    parameters = {name: sum(p.numel() for p in group) for name, group in model.aligner.groups().items()}
    if "bias" in parameters:
        parameters["projection"] += parameters.pop("bias")
    if model.aligner.steering is None:
        return Inspection(parameters, [], {}, {}, None, 0, partial(masks_in_use, model))
    shares, entropy, gates, clips = defaultdict(list), defaultdict(list), None, []
    for name, turns in groups.items():
        for turn in turns:
            gates = _gates(model, turn)
            shares[name].append(gates.mean(1).numpy())
            entropy[name].append(torch.special.entr(gates).sum(-1).mean(1).numpy() / np.log(2))
            clips.append(turn.seconds)
    return Inspection(
        parameters,
        model.aligner.steering.scales.tolist(),
        {name: np.mean(rows, 0) for name, rows in shares.items()},
        {name: np.mean(rows, 0) for name, rows in entropy.items()},
        gates.numpy() if gates is not None and len(clips) == 1 else None,
        sum(clips),
        partial(masks_in_use, model),
    )
