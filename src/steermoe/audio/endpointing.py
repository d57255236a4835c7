"""Finding the turns of live audio: each ends as soon as its pause is long enough."""

from dataclasses import dataclass

import numpy as np

from steermoe.audio.reading import BLOCK, SAMPLE_RATE, Waveform
from steermoe.audio.voice import FRAME, FRAME_RATE, MARGIN, PAUSE, SPEECH, WARM_UP, Piece, turn_end, voice_activity

STEP = 4 * FRAME  # samples that are judged together, at least; half as many in a pause, which may end a turn
HISTORY = 192 * FRAME  # samples by which the gain is set


@dataclass(frozen=True)
class Endpointing:
    pause: float = PAUSE[0]  # seconds that always end a turn, as in a file; a long turn ends at a shorter one
    threshold: float = SPEECH  # of the probability of speech
    lead: float = MARGIN / FRAME_RATE  # seconds that are kept before speech


class Endpointer:
    """`start` is the time of its first sample."""

    def __init__(self, longest: float, settings: Endpointing, start: float = 0.0) -> None:
        self._most, self._settings, self._start = int(longest * FRAME_RATE), settings, start
        self._unjudged, self._samples, self._history = (np.zeros(0, np.float32) for _ in range(3))
        self._speech = np.zeros(0, bool)
        self._passed = 0  # samples that have been let go

    @property
    def now(self) -> float:
        return self._start + (self._passed + len(self._samples) + len(self._unjudged)) / SAMPLE_RATE

    @property
    def open_turn(self) -> Piece | None:
        """As much as there is of the turn that someone is speaking."""
        return self._piece(np.concatenate([self._samples, self._unjudged])) if self._speech.any() else None

    @property
    def is_silent(self) -> bool:
        return not self._speech[-1:].any()

    @property
    def paused_turn(self) -> Piece | None:
        """The open turn as a long pause would end it, once the margin after its speech is there."""
        spoken = np.flatnonzero(self._speech)
        if not len(spoken) or (end := int(spoken[-1]) + 1 + MARGIN) > len(self._speech):
            return None
        return self._piece(self._samples[: end * FRAME].copy())

    def push(self, samples: Waveform) -> list[Piece]:
        self._unjudged, pieces = np.concatenate([self._unjudged, samples]), []
        while len(self._unjudged) >= (STEP // 2 if self.is_silent and self._speech.any() else STEP):
            self._judge(min(BLOCK, len(self._unjudged) // FRAME * FRAME))
            pieces += self._cut(final=False)
        return pieces

    def commit(self) -> list[Piece]:
        """End the open turn here."""
        if len(self._unjudged):
            self._judge(len(self._unjudged))
        return self._cut(final=True)

    def _piece(self, samples: Waveform) -> Piece:
        return Piece(self._start + self._passed / SAMPLE_RATE, samples)

    def _judge(self, count: int) -> None:
        block, self._unjudged = np.split(self._unjudged, [count])
        heard, before = np.concatenate([self._history, block]), len(self._history)
        skipped = max(0, before - WARM_UP)
        activity = voice_activity(heard, skipped=skipped)[(before - skipped) // FRAME :]
        self._samples = np.concatenate([self._samples, block])
        self._speech = np.concatenate([self._speech, activity >= self._settings.threshold])
        self._history = heard[len(heard) % FRAME :][-HISTORY:]

    def _cut(self, final: bool) -> list[Piece]:
        pieces: list[Piece] = []
        lead = round(self._settings.lead * FRAME_RATE)
        while self._speech.any():
            self._drop(int(self._speech.argmax()) - lead)
            end = turn_end(self._samples, self._speech, self._most, self._settings.pause, going_on=not final)
            if end is None:
                return pieces
            pieces.append(self._piece(self._samples[: end * FRAME].copy()))
            self._drop(end)
        self._drop(len(self._speech) - (0 if final else lead))
        return pieces

    def _drop(self, frames: int) -> None:
        if frames > 0:
            self._passed += len(self._samples[: frames * FRAME])
            self._samples, self._speech = self._samples[frames * FRAME :], self._speech[frames:]
