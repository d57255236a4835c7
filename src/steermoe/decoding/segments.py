"""From a turn's chosen hypothesis to its segment."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from steermoe.decoding.first_pass import FirstPass
from steermoe.decoding.nbest import NBest
from steermoe.decoding.rescoring import TurnInContext
from steermoe.decoding.timing import time_words
from steermoe.decoding.translation import translate
from steermoe.options import DecodeOptions
from steermoe.text.normalize import in_script
from steermoe.transcripts.results import Segment


@dataclass(frozen=True)
class Decoded:
    """The event for a turn whose transcript is final, with what that was chosen from."""

    segment: Segment
    turn: TurnInContext
    nbest: NBest


def _segment(first: FirstPass, nbest: NBest, options: DecodeOptions) -> Segment:
    turn = first.turn
    traditional = options.script == "traditional" if options.script else bool(turn.variety)
    before, text = (
        in_script(own.best.text, first.language, traditional, options.keywords) for own in (first.nbest, nbest)
    )
    language = "yue" if (first.language, turn.variety) == ("zh", "yue") else first.language
    return Segment(
        start=round(turn.start, 3),
        end=round(turn.start + turn.seconds, 3),
        text=text,
        language=language if text or len(turn.languages) == 1 else None,  # none can be told without words
        runaway=nbest.best.runaway,
        confidence=round(first.nbest.best.confidence, 3),
        speaker=turn.speaker,
        first_pass=before if before != text else None,
    )


def finalize(turns: Sequence[TurnInContext], lists: Sequence[NBest], options: Sequence[DecodeOptions]) -> list[Decoded]:
    """Each turn in the script and language, and with the word times, that its own `options` ask for."""
    passes = [turn.item for turn in turns]
    segments = [*map(_segment, passes, lists, options)]
    timed = [index for index, own in enumerate(options) if own.words]
    for index, words in zip(
        timed, time_words([passes[i] for i in timed], [segments[i].text for i in timed]), strict=True
    ):
        segments[index] = replace(segments[index], words=words)
    foreign = [i for i, own in enumerate(segments) if options[i].translate and own.text and own.language != "en"]
    if foreign:
        english = translate([passes[i] for i in foreign], [segments[i] for i in foreign], options[0].beam)
        for index, segment in zip(foreign, english, strict=True):
            segments[index] = segment
    return [*map(Decoded, segments, turns, lists)]
