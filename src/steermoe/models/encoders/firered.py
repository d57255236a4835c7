"""The encoder of FireRedASR-AED, the paper's Conformer, from a folder as its authors publish it."""

from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from steermoe.audio.reading import SAMPLE_RATE, Waveform
from steermoe.errors import SteerMoEError, naming
from steermoe.models.config import Base
from steermoe.models.encoders.base import Encoded, Steer, length_mask, run_layers
from steermoe.models.encoders.conformer import Conformer
from steermoe.models.encoders.firered_layers import STRIDE, Network, Sizes, embed_distances
from steermoe.models.encoders.kaldi import HOP, Filterbank
from steermoe.models.hub import CHECKPOINT, CMVN, check_unchanged, read_checkpoint
from steermoe.models.weights import check_finite
from steermoe.runtime.placement import Placement

PREFIX = "encoder."
SINUSOIDS = "encoder.positional_encoding.pe"  # a stored table of what `embed_distances` computes


class FireRed(Conformer):
    """Its decoder is left in the file, so only the LLM can read it."""

    frame_rate = SAMPLE_RATE / HOP / STRIDE

    @torch.inference_mode(False)  # gradients must be able to pass through, wherever it is first needed
    def __init__(self, base: Base, placement: Placement) -> None:
        check_unchanged(base)
        path = Path(base.id, CHECKPOINT)
        sizes, tensors = _read(path)
        self.filterbank = Filterbank(sizes.bins, path.with_name(CMVN), placement.device)
        self.model = _network(sizes, tensors, path, placement)
        self.blocks, self.width = self.model.layer_stack, sizes.width

    def embed(self, clips: Sequence[Waveform], tail: float) -> Encoded:
        rows = [torch.from_numpy(self._padded(clip, tail)) for clip in clips]
        features = self.filterbank(pad_sequence(rows, batch_first=True).float().to(self.model.device))
        lengths = [self.filterbank.frames(len(row)) for row in rows]
        # A clip's last frames see zeros past its end, alone as in a batch.
        hidden = self.model.input_preprocessor(features * length_mask(lengths, features)[..., None])
        frames = [-(-length // STRIDE) for length in lengths]
        return Encoded(hidden, frames, [len(clip) / SAMPLE_RATE for clip in clips])

    def run(self, encoded: Encoded, layers: range, steer: Steer | None) -> Encoded:
        distances = embed_distances(encoded.hidden)
        hidden = run_layers(self.blocks, layers, steer, encoded.hidden, distances=distances, real=encoded.mask)
        return Encoded(hidden, encoded.frames, encoded.seconds)


def _read(path: Path) -> tuple[Sizes, dict[str, Tensor]]:
    """The encoder's sizes and its tensors, under the names that they have in the file."""
    match read_checkpoint(path):
        case {"args": Namespace() as arguments, "model_state_dict": dict(stored)} if hasattr(arguments, "n_layers_enc"):
            with naming(path):
                sizes = Sizes.model_validate(vars(arguments))
            own = (name for name in stored if str(name).startswith(PREFIX) and name != SINUSOIDS)
            return sizes, {name: stored[name] for name in own if torch.is_tensor(stored[name])}
    raise SteerMoEError(f"{path}: not a checkpoint of FireRedASR-AED, which holds its args and its model_state_dict")


def _network(sizes: Sizes, tensors: dict[str, Tensor], source: Path, placement: Placement) -> Network:
    """On the meta device, no tensor's values are read."""
    with torch.device("meta"):
        network = Network(sizes)
    expected = network.state_dict(prefix=PREFIX)
    for name in sorted(expected.keys() | tensors.keys()):
        found, wanted = (tuple(group[name].shape) if name in group else "none" for group in (tensors, expected))
        if found != wanted:
            raise SteerMoEError(f"{source}: its args call for {wanted} as {name}, but it has {found}")
    # Copies, since the file is only mapped, and may change while the model is in use.
    placed = {name: tensor.to(placement.device, placement.dtype, copy=True) for name, tensor in tensors.items()}
    if placement.device.type != "meta":
        check_finite(placed, source)
    network.load_state_dict({name.removeprefix(PREFIX): tensor for name, tensor in placed.items()}, assign=True)
    return network.requires_grad_(False).eval()
