"""Recognition in three batched stages (encode, draft, score or write) over turns from any source."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch

from steermoe.data.audio import SAMPLE_RATE, Waveform
from steermoe.data.batching import map_batched
from steermoe.data.languages import parse_languages
from steermoe.data.manifest import Row
from steermoe.errors import SteerMoEError
from steermoe.model.encoder import Encoded
from steermoe.model.network import Network
from steermoe.model.search import Hypothesis, token_budget
from steermoe.options import Decode, DecodeOptions
from steermoe.recognition.joint import candidates, choose, llm_scores
from steermoe.recognition.results import Segment, Transcript

R = TypeVar("R")

BATCH_SECONDS = 240.0
SHORTEST_SECONDS = 5.0  # the decoder's state costs as much as this, however short the clip
WINDOW_BATCHES = 4  # turns are read this far ahead, so that like lengths can meet


@dataclass(frozen=True)
class Turn:
    """A clip with all that its decoding may depend on. It has no place for a reference."""

    id: str
    samples: Waveform
    languages: tuple[str, ...] = ()  # that it may be in; empty means any
    start: float = 0.0

    @property
    def seconds(self) -> float:
        return len(self.samples) / SAMPLE_RATE


def allowed_languages(network: Network, tags: str | None) -> tuple[str, ...]:
    return parse_languages(tags, network.head.languages if network.encoder.head else None)


def read_turns(network: Network, rows: Iterable[Row], language: str | None) -> Iterator[Turn | SteerMoEError]:
    """Each row's clip, or why it cannot be had. A `language` replaces the rows' own."""
    allowed_languages(network, language)  # a bad option is one error, not one for each row

    def read(row: Row) -> Turn | SteerMoEError:
        try:
            languages = allowed_languages(network, language or row.language)
        except SteerMoEError as error:
            return SteerMoEError(f"{row.id}: {error}")
        try:
            return Turn(row.id, row.read(network.encoder.window), languages, row.start or 0.0)
        except SteerMoEError as error:
            return error

    return map(read, rows)


def map_turns(
    network: Network,
    work: Callable[[list[Turn]], Sequence[R]],
    turns: Iterable[Turn | SteerMoEError],
    stock: bool = False,
) -> Iterator[R | SteerMoEError]:
    """Apply `work` to batches of turns. Each result comes once, in order; errors pass through in their place.

    Only a window of turns is held, so memory does not grow with their number. `stock` says that
    `work` runs the stock encoder, whose padding then counts towards a batch.
    """
    budget = BATCH_SECONDS * network.placement.batch_scale
    remaining = iter(turns)
    while True:
        window: list[Turn | SteerMoEError] = []
        sizes: list[float] = []
        for turn in remaining:
            window.append(turn)
            if isinstance(turn, Turn):
                sizes.append(max(network.padded_seconds(turn.seconds, stock), SHORTEST_SECONDS))
            if sum(sizes) >= WINDOW_BATCHES * budget:
                break
        if not window:
            return
        with torch.inference_mode():
            results = iter(map_batched(work, [t for t in window if isinstance(t, Turn)], sizes, budget))
        yield from (next(results) if isinstance(turn, Turn) else turn for turn in window)


def decode_mode(network: Network, options: DecodeOptions) -> Decode:
    mode = options.decode or network.config.decode
    if mode not in network.config.modes:
        raise SteerMoEError(f"this model was not trained for {mode}: decode with {' or '.join(network.config.modes)}")
    return mode


def decode(
    network: Network, turns: Sequence[Turn], encoded: Encoded, mode: Decode, beam: int
) -> list[tuple[Hypothesis, str | None]]:
    """The second and third stage for one batch: each turn's words and language."""
    if mode == "llm":
        return _write(network, turns, encoded, beam)
    drafts = network.head.draft(encoded, [turn.languages for turn in turns], beam)
    chosen = [draft.hypotheses[0] for draft in drafts]
    joint = network.config.joint
    if mode == "joint" and (weight := getattr(joint, joint.evidence)):
        beams = [candidates(draft, weight) for draft in drafts]
        audio = network.audio_tokens(encoded) if joint.evidence == "audio" else None
        scores = llm_scores(network, beams, audio)
        chosen = [choose(*pair, weight) for pair in zip(beams, scores, strict=True)]
    return [(best, draft.language) for best, draft in zip(chosen, drafts, strict=True)]


def _write(network: Network, turns: Sequence[Turn], encoded: Encoded, beam: int) -> list[tuple[Hypothesis, str | None]]:
    llm, instruction = network.llm, network.config.architecture.instruction
    prompts = [llm.chat.prompt(instruction, audio) for audio in network.audio_tokens(encoded)]
    written = llm.write(prompts, [token_budget(turn.seconds) for turn in turns], beam)
    languages = [turn.languages[0] if len(turn.languages) == 1 else None for turn in turns]
    if None in languages and network.encoder.head is not None:
        # Steering that was not trained through the head misleads it, so then the stock encoder listens.
        heard = encoded if "draft" in network.config.skills else None
        languages = [*_detect(network, turns, heard)]
    return list(zip(written, languages, strict=True))


def _detect(network: Network, turns: Sequence[Turn], encoded: Encoded | None) -> list[str]:
    if encoded is not None:
        return network.head.detect(encoded, [turn.languages for turn in turns])
    return [network.head.detect(network.encode_stock([turn.samples]), [turn.languages])[0] for turn in turns]


def recognize(
    network: Network, turns: Iterable[Turn | SteerMoEError], options: DecodeOptions
) -> Iterator[Transcript | SteerMoEError]:
    mode = decode_mode(network, options)

    def work(batch: list[Turn]) -> list[Transcript]:
        found = decode(network, batch, network.encode([turn.samples for turn in batch]), mode, options.beam)
        return [
            Transcript(turn.id, (_segment(turn, best, language),))
            for turn, (best, language) in zip(batch, found, strict=True)
        ]

    return map_turns(network, work, turns)


def _segment(turn: Turn, best: Hypothesis, language: str | None) -> Segment:
    # A clip without words has no language to detect.
    known = language if best.text or len(turn.languages) == 1 else None
    return Segment(turn.start, round(turn.start + turn.seconds, 3), best.text, known, best.runaway)
