"""Audio that is already in memory: NumPy arrays, torch tensors, and the dictionaries of `datasets`."""

from collections.abc import Iterator, Mapping
from typing import Any, Protocol, runtime_checkable

import av
import numpy as np
from numpy.typing import NDArray

MAX_CHANNELS = 8
LOUDEST_FLOAT = 32.0  # 30 dB over full scale: floats beyond it are integer samples that were never scaled


@runtime_checkable
class Tensor(Protocol):
    """One of torch's, which this module does not import."""

    def detach(self) -> Any: ...

    def cpu(self) -> Any: ...


def as_array(audio: Any, rate: int | None) -> tuple[Any, int | None]:
    """`audio` as a NumPy array if it holds samples, else as it is; and its rate."""
    if isinstance(audio, Mapping):
        if not {"array", "sampling_rate"} <= audio.keys():
            raise ValueError("a dictionary needs `array` and `sampling_rate`")
        if rate not in (None, audio["sampling_rate"]):
            raise ValueError(f"has a `sampling_rate` of {audio['sampling_rate']}; leave out rate={rate}")
        audio, rate = audio["array"], audio["sampling_rate"]
        audio = audio if isinstance(audio, Tensor) else np.asarray(audio)
    if isinstance(audio, Tensor):
        tensor = audio.detach().cpu()
        audio = (tensor.float() if tensor.is_floating_point() else tensor).numpy()  # NumPy has no bfloat16
    return audio, rate


def array_frames(array: NDArray[Any], rate: int | None) -> Iterator[tuple[float, av.AudioFrame]]:
    """A frame for each second, after its time."""
    if rate is None or rate <= 0:
        raise ValueError("an array needs its sample rate: pass rate=")
    planes, rate = np.atleast_2d(array), round(rate)
    planes = planes.T if array.ndim == 2 and planes.shape[0] > planes.shape[1] else planes
    if planes.ndim != 2 or len(planes) > MAX_CHANNELS or planes.dtype.kind not in "if":
        raise ValueError(f"give signed samples in up to {MAX_CHANNELS} channels, not {array.dtype}{array.shape}")
    full_scale = _full_scale(planes)
    for start in range(0, planes.shape[1], rate):
        second = np.ascontiguousarray(planes[:, start : start + rate] / full_scale, dtype=np.float32)
        frame = av.AudioFrame.from_ndarray(second, format="fltp", layout=f"{len(planes)}c")
        frame.rate = rate
        yield start / rate, frame


def _full_scale(samples: NDArray[Any]) -> int:
    """The type does not tell: `np.array` makes int64 of 16-bit values, and `astype` makes floats of them."""
    if samples.dtype.itemsize == 1:
        return 2**7
    peak = max(float(samples.max(initial=0)), -float(samples.min(initial=0)))
    if samples.dtype.kind == "f":
        return 1 if peak <= LOUDEST_FLOAT else 2**15 if peak <= LOUDEST_FLOAT * 2**15 else 2**31
    return 2**15 if peak <= 2**15 else 2**31 if peak <= 2**31 else 2**63
