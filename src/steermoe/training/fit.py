"""The end of training: the rescorer's weights and the best way to decode, both from the validation clips."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import regex

from steermoe.evaluation.parts import ALONE, FOREIGN, MAIN, Reading, part_name, read_by_default, reader_parts
from steermoe.evaluation.scoring import count_errors, score_texts
from steermoe.manifest import Row
from steermoe.models.config import Evidence, Rescorer, Weights
from steermoe.models.model import SteerMoE
from steermoe.options import MAX_KEYWORDS, Decode
from steermoe.text.restyle import is_bare
from steermoe.training.rescorer import Scored, fit_margin, fit_weights

# What the validation clips are decoded with, so that every feature is computed and the searches propose freely.
EXPLORING = Weights(llm=0.2, context=0.1, names=2.0, keywords=5.0)
FITTED_TOGETHER = ("llm", "context", "length", "names")

Texts = dict[str, str]  # by id


def _errors(rows: Sequence[Row], texts: Mapping[str, str]) -> int:
    return sum(count_errors(row.text or "", texts.get(row.id, ""), row.language)[0] for row in rows)


def _beats(rows: Sequence[Row], texts: Texts, other: Texts) -> bool:
    """Beyond doubt."""
    gap = score_texts(rows, texts, other).baseline
    return gap is not None and gap.interval[1] < 0


def _scored(rows: Sequence[Row], readings: Mapping[str, Reading], parts: Iterable[str]) -> list[Scored]:
    """The lists of the rows that are one turn of the model's own, with each hypothesis's errors."""
    single = [(row, readings[row.id].turns) for row in rows if row.id in readings]
    lists = [(row, t[0].lists[part]) for part in parts for row, t in single if len(t) == 1 and not t[0].by_fallback]
    return [
        Scored(nbest, [count_errors(row.text or "", found.text, row.language)[0] for found in nbest.hypotheses])
        for row, nbest in lists
        if len(nbest.candidates) > 1
    ]


def _configure(model: SteerMoE, **changes: object) -> None:
    model.config = model.config.model_copy(update=changes)


def fit_rescorer(model: SteerMoE, rows: Sequence[Row], evidence: Evidence | None, keep_text: bool = False) -> None:
    """Where these rows say little, the weights stay near those that the model began with.

    With `keep_text`, those for text alone are not fitted again.
    """
    start, parts = model.config.rescorer, reader_parts(model.config)
    parts = [part for part in parts if evidence != "text" or "audio" not in part]
    used: Evidence = "audio" if evidence == "audio" and "draft + audio" in parts else "text"
    _configure(model, rescorer=Rescorer(evidence=used, text=EXPLORING, audio=EXPLORING))
    # Another session's turns are hard negatives: context must not count for so much that a wrong one does harm.
    contexts = [FOREIGN] * (len({row.session for row in rows} - {None}) > 1)
    alone = [part for part in ("draft + text", "draft + audio") if part in parts]
    readings = read_by_default(model, rows, alone + contexts)

    def lists(kind: Evidence) -> list[Scored]:
        """The evidence that is in use has been read with context too."""
        own = [part for part in alone if part == f"draft + {kind}"]
        return _scored(rows, readings, [*own, MAIN, *contexts] if kind == used else own)

    text, audio = (fit_weights(lists(kind), getattr(start, kind), FITTED_TOGETHER) for kind in ("text", "audio"))
    text = start.text if keep_text else text
    if not evidence and "draft + audio" in parts:
        # Audio tokens cost more and favour the training data's languages, so they must win beyond doubt.
        heard, read = (
            {id: reading.text(part, weights) for id, reading in readings.items()}
            for part, weights in (("draft + audio", audio), ("draft + text", text))
        )
        if _beats(rows, heard, read):  # then it is audio that has to be read with context
            _configure(model, rescorer=start)
            fit_rescorer(model, rows, "audio", keep_text)
            return
    margin = start.margin
    if used == "audio" or not keep_text:
        margin = fit_margin(lists(used), text if used == "text" else audio, margin)
    _configure(model, rescorer=Rescorer(evidence=used, text=text, audio=audio, margin=margin))


def _words(text: str) -> list[str]:
    return regex.findall(r"\b\p{Cased}{4,40}\b", text.title() if is_bare(text) else text)


def fit_keywords(model: SteerMoE, rows: Sequence[Row], known: Iterable[str]) -> None:
    """The rows' words that the `known` texts lack stand for a user's list.

    Each row that has one gets the whole list, so most of its keywords are not said in it.
    """
    common = {word.lower() for text in known for word in _words(text)}
    rare = [[word for word in _words(row.text or "") if word.lower() not in common] for row in rows]
    rows = [row for row, own in zip(rows, rare, strict=True) if own]
    keywords, start = list(dict.fromkeys(word for own in rare for word in own))[:MAX_KEYWORDS], model.config.rescorer

    def weighted(weight: float) -> Rescorer:
        kinds = {kind: getattr(start, kind).model_copy(update={"keywords": weight}) for kind in ("text", "audio")}
        return start.model_copy(update=kinds)

    # Without a margin, or the hypotheses that lack a keyword would be gone from the lists.
    _configure(model, rescorer=weighted(EXPLORING.keywords).model_copy(update={"margin": math.inf}))
    readings = read_by_default(model, [replace(row, session=None) for row in rows], keywords=keywords)
    fitted = fit_weights(_scored(rows, readings, [MAIN]), start.weights, ["keywords"])
    _configure(model, rescorer=weighted(fitted.keywords))


def choose_defaults(model: SteerMoE, rows: Sequence[Row], decode: Decode | None = None) -> dict[str, Texts]:
    """Measure each way to decode, and choose `context` and, unless it is given, `decode`.

    Returns each part's transcripts of `rows`, and those of the model as it is now.
    """
    config, parts = model.config, reader_parts(model.config)

    def read(parts: Sequence[str]) -> dict[str, Texts]:
        readings = read_by_default(model, rows, parts)
        return {part: {id: reading.text(part) for id, reading in readings.items()} for part in [*parts, MAIN]}

    texts = read([*parts, ALONE])
    choices = [config.model_copy(update={"decode": mode}) for mode in config.modes]
    rates = {own.decode: round(score_texts(rows, texts[part_name(own)]).error_rate, 4) for own in choices}
    choices = [choice for choice in choices if decode in (None, choice.decode)]
    best = min(choices, key=lambda choice: _errors(rows, texts[part_name(choice)]))
    # These are compared without context, which `joint`, the first, can still add.
    model.config = best if _beats(rows, texts[part_name(best)], texts[part_name(choices[0])]) else choices[0]
    if model.config.decode != config.decode:
        texts |= read([ALONE])
    alone = texts.pop(ALONE)
    if _beats(rows, alone, texts[MAIN]):
        _configure(model, context="none")
        texts[MAIN] = alone
    _configure(model, error_rates=rates)
    if model.config.decode not in model.config.modes:
        _configure(model, decode=model.config.modes[0])
    return texts
