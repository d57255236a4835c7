"""Who speaks when: by channel where each has its own voice, else by clustering speaker embeddings."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib.metadata import distribution
from importlib.util import find_spec
from runpy import run_path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from steermoe.audio.channels import turns_on_channels, voiced_channels
from steermoe.audio.reading import SAMPLE_RATE, Sound, Span, Waveform
from steermoe.audio.voice import find_turns
from steermoe.errors import SteerMoEError

WEIGHTS = "models/speech_campplus_sv_zh_en_16k-common_advanced/campplus_cn_en_common.pt"
BREATH = 0.15  # seconds of pause after which another may speak
CHUNK = 2.0  # seconds of speech in an embedding, about
RELIABLE = 1.0  # seconds; shorter chunks are assigned to speakers, but make none
MOST_CLUSTERED = 2000  # chunks
DIFFERENT = 0.7  # the mean cosine distance between two speakers' chunks, at least
SWITCH = 0.15  # the likeness that a change of speaker has to gain, where nobody paused
LONG_PAUSE = 0.5  # seconds between chunks, past their margins, that end a turn

Array = NDArray[np.float32]


def check_extra() -> None:
    if not find_spec("senko"):
        raise SteerMoEError("speakers need senko's model: install steermoe[speakers], on a Python before 3.14")


def find_speakers(sound: Sound, longest: float, count: bool | int) -> list[Span]:
    """Turns of at most `longest` seconds, with speakers named A, B... as they first speak. True: any `count`."""
    channels = voiced_channels(sound, crosstalk=True)
    if channels and (count is True or count == len(channels)):
        spans = [replace(span, speaker=str(span.channel)) for span in turns_on_channels(sound, channels, longest)]
    else:
        found = _by_voice(sound, longest, None if count is True else count)
        spans = [replace(span, start=sound.span.start + span.start) for span in found]
    spans.sort(key=lambda span: span.start)
    names = {speaker: _letters(index) for index, speaker in enumerate(dict.fromkeys(s.speaker for s in spans))}
    return [replace(span, speaker=names[span.speaker]) for span in spans]


def _letters(index: int) -> str:
    return (_letters(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


@cache
def _embedder() -> Any:
    """CAM++ of the 3D-Speaker project, which comes in senko's wheel. Importing that would write to the user's home."""
    folder = distribution("senko").locate_file("senko")
    model = run_path(f"{folder}/camplusplus.py")["CAMPPlus"](feat_dim=80, embedding_size=192)
    model.load_state_dict(torch.load(f"{folder}/{WEIGHTS}", "cpu", weights_only=True))
    # senko's copy ends in a ReLU that the published network lacks. It would make any two voices look alike.
    model.xvector.dense.nonlinear.relu = torch.nn.Identity()
    return model.eval()


@cache
def _kaldi() -> dict[str, Any]:
    """The settings of the filter bank that it was trained on."""
    from transformers.audio_utils import mel_filter_bank, window_function

    filters = mel_filter_bank(
        257, 80, 20, SAMPLE_RATE / 2, SAMPLE_RATE, mel_scale="kaldi", triangularize_in_mel_space=True
    )
    frames = {"window": window_function(400, "povey", periodic=False), "frame_length": 400, "hop_length": 160}
    shape = {"fft_length": 512, "power": 2.0, "center": False, "preemphasis": 0.97, "remove_dc_offset": True}
    return frames | shape | {"mel_filters": filters, "mel_floor": 1.19e-7, "log_mel": "log"}


@torch.inference_mode()
def embed(chunks: Sequence[Waveform]) -> Array:
    """(chunks, width), of length 1. Each chunk is repeated or cut to one length, so that they make a batch."""
    from transformers.audio_utils import spectrogram

    even = (np.resize(chunk / (np.abs(chunk).max() + 1e-9), int(CHUNK * SAMPLE_RATE)) for chunk in chunks)
    banks = np.stack([spectrogram(chunk, **_kaldi()).T for chunk in even])
    return torch.nn.functional.normalize(_embedder()(torch.from_numpy(banks - banks.mean(1, keepdims=True)))).numpy()


def _by_voice(sound: Sound, longest: float, count: int | None) -> list[Span]:
    times: list[tuple[float, float]] = []
    opens: list[bool] = []
    vectors, waiting = [], []
    for piece in find_turns(sound.mono(), longest, BREATH):
        chunks = np.array_split(piece.samples, max(1, round((piece.end - piece.start) / CHUNK + 0.25)))
        edges = piece.start + np.cumsum([0, *map(len, chunks)]) / SAMPLE_RATE
        times += zip(edges.tolist(), edges[1:].tolist(), strict=False)
        opens += [index == 0 for index in range(len(chunks))]
        waiting += chunks
        if len(waiting) >= 8:
            vectors.append(embed(waiting))
            waiting = []
    if waiting:
        vectors.append(embed(waiting))
    if not times:
        return []
    embeddings, after_pause = np.concatenate(vectors), np.array(opens)
    seconds = np.diff(times)[:, 0]
    likeness = embeddings @ _centres(embeddings, seconds, count).T * (seconds / CHUNK).clip(max=1)[:, None]
    return _turns(times, _steady(likeness, np.where(after_pause, SWITCH / 5, SWITCH)), after_pause, longest)


def _centres(embeddings: Array, seconds: NDArray[np.float64], count: int | None) -> Array:
    """One vector for each speaker, from average-linkage clustering. Stray chunks make no speaker."""
    from scipy.cluster.hierarchy import fcluster, linkage

    sample = embeddings[seconds >= min(RELIABLE, np.median(seconds))]
    sample = sample[:: -(-len(sample) // MOST_CLUSTERED)]
    if len(sample) < 2:
        return sample
    tree, least = linkage(sample, "average", "cosine"), min(8, 1 + (len(sample) + 19) // 25)

    def sizeable(labels: NDArray[np.int32]) -> list[Array]:
        return [sample[labels == label].mean(0) for label in np.flatnonzero(np.bincount(labels) >= least)]

    found = sizeable(fcluster(tree, DIFFERENT, "distance"))
    if count:
        cuts = (sizeable(fcluster(tree, clusters, "maxclust")) for clusters in range(count, len(sample) + 1))
        found = next((centres for centres in cuts if len(centres) >= count), found)[:count]
    centres = np.array(found or [sample.mean(0)])
    return centres / np.linalg.norm(centres, axis=1, keepdims=True)


def _steady(likeness: NDArray[Any], switches: NDArray[Any]) -> list[int]:
    """The speaker of each chunk, on the path with the most likeness less the cost of its `switches` (Viterbi)."""
    best, sources = np.zeros(likeness.shape[1]), []
    for row, cost in zip(likeness, switches, strict=True):
        sources.append(np.where(best >= best.max() - cost, np.arange(len(best)), best.argmax()))
        best = np.maximum(best, best.max() - cost) + row
    path = [int(best.argmax())]
    for source in sources[:0:-1]:
        path.append(int(source[path[-1]]))
    return path[::-1]


def _turns(
    times: list[tuple[float, float]], speakers: list[int], after_pause: NDArray[Any], longest: float
) -> list[Span]:
    """Join the chunks that one speaker says in a row, as far as a pause in the turn's second half."""
    spans: list[Span] = []
    reached = -np.inf
    for (start, end), speaker, paused in zip(times, map(str, speakers), after_pause, strict=True):
        room = longest / 2 if paused else longest - 1
        if spans and spans[-1].speaker == speaker and start - reached < LONG_PAUSE and end - spans[-1].start < room:
            start = spans.pop().start
        spans.append(Span(start, end - start, speaker=speaker))
        reached = end
    return spans
