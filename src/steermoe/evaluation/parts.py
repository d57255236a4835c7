"""What each part adds: one beam a clip, chosen from under each kind of evidence."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

from steermoe.data.manifest import Row
from steermoe.errors import SteerMoEError
from steermoe.model.config import ModelConfig
from steermoe.model.network import Network
from steermoe.model.search import Hypothesis
from steermoe.options import DecodeOptions
from steermoe.progress import track
from steermoe.recognition.joint import candidates, choose, llm_scores
from steermoe.recognition.pipeline import Turn, decode, map_turns, read_turns

# The evidence of each row of the table, and the weight that it takes.
EVIDENCE = {"text": "text", "audio": "audio", "other audio": "audio"}


@dataclass(frozen=True)
class Readings:
    """All that the two readers made of one clip."""

    beam: list[Hypothesis]
    scores: dict[str, list[float]]  # by evidence
    written: str | None  # by the LLM alone

    def chosen(self, evidence: str, weight: float) -> str:
        return choose(self.beam, self.scores[evidence], weight).text


def read_all_ways(
    network: Network, rows: Sequence[Row], options: DecodeOptions, weight: float = math.inf
) -> dict[str, Readings]:
    """By id, for each row whose clip can be read. The beams hold what could win at up to `weight`."""
    modes = network.config.modes
    spare: list[Tensor] = []  # the last batch's audio, so that a lone clip too can be given another's

    def work(turns: list[Turn]) -> list[Readings]:
        encoded = network.encode([turn.samples for turn in turns])
        beams: list[list[Hypothesis]] = [[] for _ in turns]
        scores = {}
        if "draft" in modes:
            drafts = network.head.draft(encoded, [turn.languages for turn in turns], options.beam)
            beams = [candidates(draft, weight) for draft in drafts]
        if "joint" in modes:
            scores["text"] = llm_scores(network, beams, None)
            if "llm" in modes:
                audio = network.audio_tokens(encoded)
                scores["audio"] = llm_scores(network, beams, audio)
                scores["other audio"] = llm_scores(network, beams, [(spare or audio)[-1], *audio[:-1]])
                spare[:] = audio[-1:]
        written = decode(network, turns, encoded, "llm", options.beam) if "llm" in modes else None
        return [
            Readings(beam, {kind: rows[i] for kind, rows in scores.items()}, written[i][0].text if written else None)
            for i, beam in enumerate(beams)
        ]

    def read(own: Sequence[Row]) -> Iterator[Readings | SteerMoEError]:
        return map_turns(network, work, read_turns(network, own, options.language))

    results = track(network.placement.ranks.map(read, rows), "Reading", len(rows))
    return {row.id: found for row, found in zip(rows, results, strict=True) if isinstance(found, Readings)}


def part_name(config: ModelConfig) -> str:
    """The part that a model transcribes with by default."""
    return f"draft + {config.joint.evidence}" if config.decode == "joint" else config.decode


def transcripts_by_part(network: Network, readings: Mapping[str, Readings]) -> dict[str, dict[str, str]]:
    """For each part that the model has, its transcripts by id."""
    parts: dict[str, dict[str, str]] = {}
    for id, found in readings.items():
        texts = {"draft": found.beam[0].text} if found.beam else {}
        for evidence in found.scores:
            weight = getattr(network.config.joint, EVIDENCE[evidence])
            texts[f"draft + {evidence}"] = found.chosen(evidence, weight)
        if found.written is not None:
            texts["llm"] = found.written
        for part, text in texts.items():
            parts.setdefault(part, {})[id] = text
    return parts
