"""Finding turns in a stream by voice activity, holding about a minute of it at a time."""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from steermoe.audio.reading import BLOCK, SAMPLE_RATE, Waveform

FRAME = 512  # samples that the detector judges at once
FRAME_RATE = SAMPLE_RATE / FRAME
SPEECH = 0.3  # low, since a false alarm only costs time and a miss loses words
MARGIN = 8  # frames kept before and after speech
WARM_UP = 32 * FRAME  # samples of the last block that the detector hears again
LONG_PAUSE = 2.0  # seconds
MOST_GAIN = 100.0
RUMBLE = (60, 110)  # Hz: the detector hears nothing below the first, and everything above the second
FAR = 1000.0  # a near voice has this many times the power of a far one, at least
SHORTEST_VOICE = 16  # frames; less may be a breath
NEARBY = 8  # frames on each side, whose loudest sets a frame's gain
FAR_LEVEL, NOISE_LEVEL = 0.02, 0.001  # RMS, to which a far voice and the noise floor are raised at most
# A turn that has lasted this many seconds ends at a pause of that many. A longer turn is heard better.
LASTED, PAUSE = (2.0, 6.0, 12.0, 22.0), (1.0, 0.55, 0.35, 0.15)


@dataclass(frozen=True)
class Piece:
    start: float  # seconds into the stream
    samples: Waveform

    @property
    def end(self) -> float:
        return self.start + len(self.samples) / SAMPLE_RATE


_LOADING = threading.Lock()


@cache
def _detector() -> Any:
    threads = torch.get_num_threads()
    from silero_vad import load_silero_vad  # its import sets torch to one thread

    torch.set_num_threads(threads)
    return load_silero_vad(sequence=True)


def voice_activity(samples: Waveform, levelled: bool = True, skipped: int = 0) -> NDArray[np.float32]:
    """For each `FRAME`, the probability of speech; if `levelled`, however quiet it is beside other voices or rumble.

    The first samples may be `skipped`, and then only set the gain.
    """
    with _LOADING:
        detector = _detector()
    if not levelled:
        return detector.audio_forward(samples[skipped:] * _overall_gain(samples)).ravel()
    voices = _without_rumble(samples)
    return detector.audio_forward(voices[skipped:] * np.repeat(_gains(voices), FRAME)[skipped : len(voices)]).ravel()


def _without_rumble(samples: Waveform) -> Waveform:
    """The ends are mirrored, since a loud rumble that began at once would be a click."""
    padded = np.pad(samples, (0, 1)) if len(samples) < 2 else samples
    padded = np.pad(padded, 4 * FRAME, "reflect", reflect_type="odd")
    size = 1 << len(padded).bit_length()
    passed = np.interp(np.fft.rfftfreq(size, 1 / SAMPLE_RATE), RUMBLE, (0, 1)).astype(np.float32)
    return np.fft.irfft(np.fft.rfft(padded, size) * passed)[4 * FRAME :][: len(samples)].astype(np.float32)


def _overall_gain(samples: Waveform) -> float:
    return max(1.0, min(MOST_GAIN, 0.5 / (float(np.abs(samples).max()) + 1e-9)))


def _gains(samples: Waveform) -> NDArray[np.float32]:
    """For each frame. All of a quiet recording is raised, and a far voice further, as long as the noise stays low."""
    level = np.sqrt(loudness(samples)) + 1e-9
    nearby = sliding_window_view(np.pad(level, NEARBY), 2 * NEARBY + 1)
    floor = np.quantile(level[level > 1e-8], 0.1) if level.max() > 1e-8 else 1.0
    raised = np.minimum(FAR_LEVEL / nearby.max(1), min(NOISE_LEVEL / floor, 10 * MOST_GAIN))
    return np.maximum(_overall_gain(samples), raised).astype(np.float32)


def loudness(samples: Waveform, frame: int = FRAME) -> NDArray[np.float32]:
    """The mean square of each frame of (..., samples); a last, partial one is filled up with zeros."""
    padded = np.pad(samples, [(0, 0)] * (samples.ndim - 1) + [(0, -samples.shape[-1] % frame)])
    return np.square(padded).reshape(*samples.shape[:-1], -1, frame).mean(-1)


def quiet_moments(samples: Waveform, margin: float, most: int) -> list[float]:
    """In seconds, the quietest first: at least `margin` from either end, and half of that from each other."""
    step, seconds = FRAME / SAMPLE_RATE, len(samples) / SAMPLE_RATE
    level = np.convolve(loudness(samples) ** 0.25, np.hanning(9), "same")
    moments: list[float] = []
    for time in ((np.argsort(level, kind="stable") + 0.5) * step).tolist():
        if margin <= time <= seconds - margin and all(abs(time - other) > margin / 2 for other in moments):
            moments.append(time)
            if len(moments) == most:
                break
    return moments


def _pauses(speech: NDArray[np.bool_]) -> list[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(speech, prepend=True, append=True))
    return list(zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True))


def _level_changes(samples: Waveform, speech: NDArray[np.bool_]) -> set[int]:
    """The starts of the pauses between a near voice and a far one. A decoder would take the far one for background."""
    level, pauses = loudness(samples), [(0, 0), *_pauses(speech), (len(speech), 0)]
    stretches = [(start, stop) for (_, start), (stop, _) in pairwise(pauses) if stop - start >= SHORTEST_VOICE]
    peaks = [(stop, level[start:stop].max()) for start, stop in stretches]
    return {stop for (stop, one), (_, other) in pairwise(peaks) if max(one, other) > FAR * min(one, other)}


def needs_cutting(samples: Waveform) -> bool:
    """Whether it has a long pause or a change of level. Whisper tends to stop at either, and to drop the rest."""
    if len(samples) < 3 * LONG_PAUSE * SAMPLE_RATE:
        return False
    speech = voice_activity(samples) >= SPEECH
    return bool((np.diff(np.flatnonzero(speech)) > LONG_PAUSE * FRAME_RATE).any() or _level_changes(samples, speech))


def turn_end(
    samples: Waveform,
    speech: NDArray[np.bool_],
    most: int,
    pause: float | None,
    levelled: bool = True,
    going_on: bool = False,
) -> int | None:
    """The frame at which the first turn ends; `most` at the latest. None if the audio is `going_on` and must tell."""
    first, longest = int(speech.argmax()), pause or PAUSE[0]
    pauses = [(start, stop) for start, stop in _pauses(speech) if first < start < most]
    changes = _level_changes(samples[: most * FRAME], speech[:most]) if levelled else ()
    for start, stop in pauses:
        enough = min(longest, max(1.0, longest) * float(np.interp((start - first) / FRAME_RATE, LASTED, PAUSE)))
        if stop - start >= enough * FRAME_RATE or (stop == len(speech) and not going_on) or start in changes:
            return min(most, stop if stop - start < 2 else start + min(MARGIN, (stop - start) // 2))
    if len(speech) <= most:
        return None if going_on else len(speech)
    if late := [(stop - start, start) for start, stop in pauses if start > most // 3]:
        length, start = max(late)
        return min(most, start + length // 2)
    return most // 2 + int(np.convolve(loudness(samples)[most // 2 : most], np.ones(3), "same")[1:-1].argmin()) + 1


class TurnFinder:
    """Samples are pushed in, and the stretches of speech come out, none longer than `longest` seconds.

    With `pause`, every pause of that many seconds ends one. Unless `levelled`, far voices get no gain or turns
    of their own.
    """

    def __init__(self, longest: float, pause: float | None = None, levelled: bool = True) -> None:
        self._most, self._pause, self._levelled = int(longest * FRAME_RATE), pause, levelled
        self._ahead = int((longest + max(PAUSE)) * FRAME_RATE)
        self._unjudged, self._samples, self._activity, self._before = (np.zeros(0, np.float32) for _ in range(4))
        self._offset = 0  # frames that have been let go

    def push(self, samples: Waveform) -> list[Piece]:
        """The detector judges whole blocks, so the turns do not depend on how the stream is cut."""
        self._unjudged = np.concatenate([self._unjudged, samples])
        pieces: list[Piece] = []
        while len(self._unjudged) >= BLOCK:
            self._judge()
            pieces += self._cut(final=False)
        return pieces

    def close(self) -> list[Piece]:
        if len(self._unjudged):
            self._judge()
        return [*self._cut(final=False), *self._cut(final=True)]

    def _judge(self) -> None:
        block, self._unjudged = self._unjudged[:BLOCK], self._unjudged[BLOCK:]
        found = voice_activity(np.concatenate([self._before, block]), self._levelled)[len(self._before) // FRAME :]
        self._samples, self._activity = np.concatenate([self._samples, block]), np.concatenate([self._activity, found])
        self._before = block[-WARM_UP:]

    def _cut(self, final: bool) -> Iterator[Piece]:
        while len(self._activity) > (0 if final else self._ahead):
            speech = np.flatnonzero(self._activity >= SPEECH)
            if len(speech) and speech[0] <= MARGIN:
                done = turn_end(self._samples, self._activity >= SPEECH, self._most, self._pause, self._levelled)
                assert done is not None
                yield Piece(self._offset / FRAME_RATE, self._samples[: done * FRAME].copy())
            else:
                done = speech[0] - MARGIN if len(speech) else len(self._activity) - (0 if final else MARGIN)
            self._samples, self._activity = self._samples[done * FRAME :], self._activity[done:]
            self._offset += int(done)


def find_turns(
    blocks: Iterable[Waveform], longest: float, pause: float | None = None, levelled: bool = True
) -> Iterator[Piece]:
    """A whole stream through a `TurnFinder`."""
    finder = TurnFinder(longest, pause, levelled)
    for block in blocks:
        yield from finder.push(block)
    yield from finder.close()
