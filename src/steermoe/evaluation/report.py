"""Running a model over a manifest and scoring what it says."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TypeVar

from steermoe.data.manifest import Row, StrPath
from steermoe.errors import SteerMoEError
from steermoe.evaluation.page import report_page
from steermoe.evaluation.parts import read_all_ways, transcripts_by_part
from steermoe.evaluation.scoring import Score, check_unique, same_answer, score_texts, with_text
from steermoe.files import write_atomically
from steermoe.model.network import Network
from steermoe.options import ANSWER_TOKENS, DecodeOptions
from steermoe.progress import track
from steermoe.recognition.answers import answer, prompts_about
from steermoe.recognition.formats import FORMATS
from steermoe.recognition.pipeline import Turn, decode_mode, map_turns, read_turns, recognize
from steermoe.recognition.results import Transcript

R = TypeVar("R")


@dataclass
class Report:
    """Clips that could not be read are named in `refused` and left out of the scores."""

    source: str
    options: DecodeOptions
    references: list[Row] = field(default_factory=list)  # the rows that `score` covers
    score: Score | None = None
    parts: dict[str, Score] = field(default_factory=dict)
    accuracy: float | None = None
    transcripts: dict[str, Transcript] = field(default_factory=dict)
    answers: dict[str, str] = field(default_factory=dict)
    refused: list[str] = field(default_factory=list)
    rank: int = 0  # of this process; all have the same report, and the first alone saves it

    def save(self, folder: StrPath) -> None:
        if self.rank:
            return
        summary = {
            **(asdict(self.score) if self.score else {}),
            "accuracy": self.accuracy,
            "parts": {name: asdict(score) for name, score in self.parts.items()},
            "options": asdict(self.options),
            "refused": self.refused,
        }
        lines = [FORMATS["jsonl"](transcript) for transcript in self.transcripts.values()]
        lines += [json.dumps({"utt_id": id, "answer": text}, ensure_ascii=False) for id, text in self.answers.items()]
        write_atomically(Path(folder) / "hypotheses.jsonl", "".join(line + "\n" for line in lines))
        write_atomically(Path(folder) / "report.json", json.dumps(summary, indent=2, ensure_ascii=False) + "\n")
        if self.score:
            texts = {id: found.text for id, found in self.transcripts.items()}
            title = f"{Path(self.source).name}: {self.options.decode}, beam {self.options.beam}"
            write_atomically(
                Path(folder) / "report.html", report_page(title, self.references, texts, self.score, self.parts)
            )

    def accept(self, rows: Sequence[Row], results: Iterable[R | SteerMoEError], doing: str) -> dict[str, R]:
        """The results by id, with the errors among them noted."""
        found = {}
        for row, result in zip(rows, track(results, doing, len(rows)), strict=True):
            if isinstance(result, SteerMoEError):
                self.refused.append(str(result))
            else:
                found[row.id] = result
        return found


def evaluate(
    network: Network, rows: Sequence[Row], options: DecodeOptions, source: StrPath, parts: bool = False
) -> Report:
    spoken = with_text(rows, source)
    asked = [row for row in rows if row.question and row.answer]
    if not spoken and not asked:
        raise SteerMoEError(f"{source}: no row has a `text`, or a `question` and an `answer`, to score against")
    check_unique(spoken, source)
    check_unique(asked, source)
    ranks = network.placement.ranks
    report = Report(str(source), options, rank=ranks.index)
    if spoken:
        report.options = DecodeOptions(decode_mode(network, options), options.beam, options.language)
        results = ranks.map(lambda own: recognize(network, read_turns(network, own, options.language), options), spoken)
        report.transcripts = report.accept(spoken, results, "Transcribing")
    if heard := [row for row in spoken if row.id in report.transcripts]:
        report.references = heard
        report.score = score_texts(heard, {id: found.text for id, found in report.transcripts.items()})
        if parts:
            weight = max(network.config.joint.text, network.config.joint.audio)
            texts = transcripts_by_part(network, read_all_ways(network, heard, options, weight))
            report.parts = {name: score_texts(heard, found, texts.get("draft")) for name, found in texts.items()}
    if spoken and network.config.architecture.llm is None:
        report.refused += [f"{row.id}: has a question, and this model has no LLM" for row in asked]
        return report
    report.answers = report.accept(asked, ranks.map(lambda own: answer_rows(network, own, options), asked), "Answering")
    if report.answers:
        report.accuracy = sum(
            same_answer(row.answer or "", report.answers[row.id], row.language)
            for row in asked
            if row.id in report.answers
        ) / len(report.answers)
    return report


def answer_rows(network: Network, rows: Sequence[Row], options: DecodeOptions) -> Iterable[str | SteerMoEError]:
    questions = {row.id: row.question or "" for row in rows}

    def work(turns: list[Turn]) -> list[str]:
        prompts = prompts_about(network, turns, [questions[turn.id] for turn in turns], options)
        return [found.text for found in answer(network, prompts, ANSWER_TOKENS)]

    return map_turns(network, work, read_turns(network, rows, options.language))
