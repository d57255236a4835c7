"""Running a model over a manifest and scoring what it says."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from os.path import abspath
from pathlib import Path
from statistics import fmean
from typing import TypeVar

from steermoe.chat.dialogue import Said, reply, text_of
from steermoe.chat.hearing import Heard, hear_recordings
from steermoe.chat.local import LocalWriter
from steermoe.chat.writers import Settings, Writer
from steermoe.errors import SteerMoEError
from steermoe.evaluation.context import Effect, audit_sample, context_effect
from steermoe.evaluation.page import report_page
from steermoe.evaluation.parts import ALONE, BEST, CONTEXTS, FOREIGN, ORACLE, Reading, read_parts, reader_parts
from steermoe.evaluation.scoring import Score, check_unique, is_yes_or_no, same_answer, score_texts, with_text
from steermoe.evaluation.summary import summarize
from steermoe.files import write_atomically
from steermoe.manifest import Row, StrPath, sessions
from steermoe.models.model import SteerMoE
from steermoe.options import DecodeOptions
from steermoe.progress import track
from steermoe.recordings import Recording
from steermoe.session import with_defaults
from steermoe.transcripts.formats import FORMATS
from steermoe.transcripts.results import Transcript

R = TypeVar("R")

QUESTIONS = 32  # that are answered together


@dataclass
class Report:
    """Clips that could not be read are named in `refused` and left out of the scores."""

    source: str
    options: DecodeOptions
    references: list[Row] = field(default_factory=list)  # the rows that `score` covers
    score: Score | None = None
    oracle: bool = False  # `score` itself used text that rows list as their context
    parts: dict[str, Score] = field(default_factory=dict)
    context: Effect | None = None
    accuracy: float | None = None
    accuracies: dict[str, float] = field(default_factory=dict)  # of "yes or no" and "other" questions, if it has both
    transcripts: dict[str, Transcript] = field(default_factory=dict)
    answers: dict[str, str] = field(default_factory=dict)
    refused: list[str] = field(default_factory=list)
    rank: int = 0  # of this process; all have the same report, and the first alone saves it

    @property
    def detected(self) -> dict[str, dict[str, int]]:
        """For each language of the references, how many of its rows were found to be in which."""
        matrix: dict[str, Counter[str]] = {}
        for row in self.references:
            matrix.setdefault(row.language or "unknown", Counter())[self.transcripts[row.id].language or "none"] += 1
        return {language: dict(found.most_common()) for language, found in sorted(matrix.items())}

    def summary(self) -> str:
        name = "oracle error rate" if self.oracle else "error rate"
        lines = [summarize({name: self.score, **self.parts})] if self.score else []
        known = {language: found for language, found in self.detected.items() if language != "unknown"}
        if self.options.language and known:
            right, total = (
                sum(found.get(code, 0) for code, found in known.items()),
                sum(sum(f.values()) for f in known.values()),
            )
            lines.append(f"language found: {right / total:.1%} of {total}")
        if self.context:
            lines.append(self.context.summary())
        if self.accuracy is not None:
            lines.append(f"answers right: {self.accuracy:.1%} of {len(self.answers)}")
            lines += [f"  {kind}: {share:.1%}" for kind, share in self.accuracies.items()]
        if self.refused:
            lines.append(f"{len(self.refused)} rows were refused and are not in these figures")
        return "\n".join(lines)

    def save(self, folder: StrPath) -> None:
        if self.rank:
            return
        summary = {
            **(asdict(self.score) if self.score else {}),
            "oracle": self.oracle,
            "detected": self.detected,
            "context": self.context and asdict(self.context),
            "accuracy": self.accuracy,
            "accuracies": self.accuracies,
            "parts": {name: asdict(score) for name, score in self.parts.items()},
            "options": asdict(self.options),
            "refused": self.refused,
        }
        lines = [FORMATS["jsonl"](transcript) for transcript in self.transcripts.values()]
        lines += [
            json.dumps({"utt_id": id, "answer": text}, ensure_ascii=False) + "\n" for id, text in self.answers.items()
        ]
        files = {
            "hypotheses.jsonl": "".join(lines),
            "report.json": json.dumps(summary, indent=2, ensure_ascii=False, default=str) + "\n",
        }
        if self.context:
            files["audit.jsonl"] = "".join(row.located(abspath, row.id).line() for row in audit_sample(self.references))
        if self.score:
            texts = {id: found.text for id, found in self.transcripts.items()}
            title = (
                f"{Path(self.source).name}: {self.options.decode}, beam {self.options.beam}{', oracle' * self.oracle}"
            )
            files["report.html"] = report_page(
                title, folder, self.references, texts, self.score, self.parts, self.context
            )
        for name, content in files.items():
            write_atomically(Path(folder) / name, content)

    def accept(self, rows: Sequence[Row], results: Iterable[R | SteerMoEError]) -> dict[str, R]:
        """The results by id, with the errors among them noted."""
        found = {}
        for row, result in zip(rows, results, strict=True):
            if isinstance(result, SteerMoEError):
                self.refused.append(str(result))
            else:
                found[row.id] = result
        return found


def evaluate(
    model: SteerMoE,
    rows: Sequence[Row],
    options: DecodeOptions,
    source: StrPath,
    parts: bool = False,
    contexts: bool = False,
    writer: Writer | None = None,
) -> Report:
    """The model's own LLM answers the questions, unless there is another `writer`."""
    spoken = with_text(rows, source)
    asked = [row for row in rows if row.question and row.answer]
    if not spoken and not asked:
        raise SteerMoEError(f"{source}: no row has a `text`, or a `question` and an `answer`, to score against")
    check_unique(spoken, source)
    check_unique(asked, source)
    ranks = model.placement.ranks
    report = Report(str(source), options, rank=ranks.index)
    if spoken:
        _score_transcripts(model, spoken, report, parts, contexts)
    writer = writer or LocalWriter(model)
    if spoken and writer.hears and model.config.architecture.llm is None:
        report.refused += [f"{row.id}: has a question, and this model has no LLM" for row in asked]
        return report
    answers = ranks.map(lambda own: answer_rows(model, writer, own, options), asked)
    report.answers = report.accept(asked, track(answers, "Answering", len(asked)))
    _score_answers([row for row in asked if row.id in report.answers], report)
    return report


def _score_answers(rows: Sequence[Row], report: Report) -> None:
    """As in Clotho-AQA, yes-or-no questions are also scored apart, since chance gets half of them right."""
    right: dict[str, list[bool]] = {"yes or no": [], "other": []}
    for row in rows:
        kind = "yes or no" if is_yes_or_no(row.answer or "") else "other"
        right[kind].append(same_answer(row.answer or "", report.answers[row.id], row.language))
    report.accuracy = fmean(chain(*right.values())) if rows else None
    report.accuracies = {kind: fmean(own) for kind, own in right.items()} if all(right.values()) else {}


def _score_transcripts(
    model: SteerMoE, rows: Sequence[Row], report: Report, all_parts: bool, all_contexts: bool
) -> None:
    options = report.options = with_defaults(model, report.options)
    conversational = len(sessions(rows)) < len(rows) or any(row.lists_context for row in rows)
    contexts: Sequence[str] = [] if options.context == "none" else [ALONE, ORACLE] if conversational else [ALONE]
    contexts = CONTEXTS if all_contexts and conversational else contexts
    if len({row.session for row in rows} - {None}) < 2:
        contexts = [name for name in contexts if name != FOREIGN]
    readers = reader_parts(model.config) if all_parts else []
    readings: dict[str, Reading] = report.accept(rows, read_parts(model, rows, options, [*readers, *contexts]))
    report.transcripts = {id: reading.transcript for id, reading in readings.items()}
    report.references = heard = [row for row in rows if row.id in readings]
    if not heard:
        return
    report.score = score_texts(heard, {id: found.text for id, found in report.transcripts.items()})
    report.oracle = options.context != "none" and any(t.text and not t.audio for row in heard for t in row.listed)
    if any(reading.context for reading in readings.values()):
        report.context = context_effect(model, heard, readings)
    elif not all_contexts or not conversational:
        contexts = []
    for names in (readers, contexts):
        texts = {name: {id: reading.text(name) for id, reading in readings.items()} for name in names}
        report.parts |= {name: score_texts(heard, texts[name], texts[names[0]]) for name in names}
    if "draft" in readers:
        drafts = {id: reading.text("draft") for id, reading in readings.items()}
        report.parts[BEST] = score_texts(heard, {row.id: readings[row.id].best_possible(row) for row in heard}, drafts)


def answer_rows(
    model: SteerMoE, writer: Writer, rows: Sequence[Row], options: DecodeOptions
) -> Iterator[str | SteerMoEError]:
    for first in range(0, len(rows), QUESTIONS):
        batch = rows[first : first + QUESTIONS]
        found = hear_recordings(model, [Recording(replace(r, session=None)) for r in batch], options, not writer.hears)
        # All are asked before any is read, so that they share batches.
        replies = [
            reply(writer, [Said("user", row.question or "", [own])], Settings()) if isinstance(own, Heard) else own
            for row, own in zip(batch, found, strict=True)
        ]
        yield from (own if isinstance(own, SteerMoEError) else text_of(own) for own in replies)
