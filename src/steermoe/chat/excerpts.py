"""A long transcript for a prompt: the turns that bear on a question, or all of it in parts."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from steermoe.errors import SteerMoEError
from steermoe.text.normalize import tokens
from steermoe.transcripts.results import Segment, join_texts

GAP = "[...]"
COMMON = 0.1  # a word that is in this share of the turns tells nothing
MOST_CITED = 3


class Excerpts:
    def __init__(self, segments: Sequence[Segment], count: Callable[[str], int]) -> None:
        """`count` gives a text's tokens."""
        self.said = [segment for segment in segments if segment.text]
        named = len({segment.speaker for segment in self.said}) > 1
        self._lines = [f"\n{own.speaker or '?'}: {own.text}" if named else own.text for own in self.said]
        self._costs, self._gap = [count(" " + line) for line in self._lines], count(" " + GAP)

    @property
    def size(self) -> int:
        return sum(self._costs)

    def relevance(self, text: str) -> list[float]:
        """For each turn, how rare the words are that it shares with `text`."""

        def stems(text: str) -> set[str]:
            return {word[:6] for word in tokens(text, None)}

        asked = stems(text)
        shared = [stems(segment.text) & asked for segment in self.said]
        counts = Counter(stem for own in shared for stem in own)
        return [sum(max(0.0, math.log(COMMON * len(shared) / counts[stem])) for stem in own) for own in shared]

    def about(self, question: str, room: int) -> str:
        """All if it fits `room` tokens. Else the turns near the question's rarer words, and an even spread."""
        if self.size <= room or not self.said:
            return self._joined(range(len(self.said)))
        scores, kept = self.relevance(question), set()
        near = [max(score, *(0.6 * other for other in scores[max(0, i - 1) : i + 2])) for i, score in enumerate(scores)]
        # Reversing the bits of the indices visits them evenly.
        for index in sorted(range(len(near)), key=lambda index: (-near[index], f"{index:032b}"[::-1])):
            if (room := room - self._costs[index] - self._gap) < 0:
                break
            kept.add(index)
        if not kept:
            raise SteerMoEError("the prompt has no room left for the recording's words; shorten it")
        return self._joined(kept)

    def parts(self, room: int) -> Iterator[Segment]:
        """All of it, in stretches of up to `room` tokens."""
        first, size = 0, 0.0
        for index, cost in enumerate([*self._costs, math.inf]):
            if size and size + cost > room - self._gap:
                text = self._joined(range(first, index)).removesuffix(GAP).strip()
                yield Segment(self.said[first].start, self.said[index - 1].end, text, None)
                first, size = index, 0
            size += cost

    def support(self, answer: str) -> list[float]:
        """The starts of the few turns that have most of the answer's rarer words."""
        scores = self.relevance(answer)
        best = sorted(range(len(scores)), key=lambda index: -scores[index])[:MOST_CITED]
        return sorted(self.said[index].start for index in best if scores[index] > max(scores) / 2)

    def _joined(self, kept: "set[int] | range") -> str:
        shown = [index for index in range(len(self.said)) if index in kept or index - 1 in kept]
        return join_texts((self._lines[i], self.said[i].language) if i in kept else (GAP, None) for i in shown).strip()
