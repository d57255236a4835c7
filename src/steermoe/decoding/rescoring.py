"""The second pass. A hypothesis scores the weighted sum of its features; `train` fits the weights."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby, repeat, takewhile

from torch import Tensor

from steermoe.decoding.biasing import Phrases, likely_keywords, phrases_for
from steermoe.decoding.first_pass import FirstPass, by_model, llm_writes, write
from steermoe.decoding.hearing import audio_of
from steermoe.decoding.nbest import Candidate, NBest
from steermoe.decoding.neighbours import InContext
from steermoe.models.config import Evidence, Weights
from steermoe.models.encoders.base import Encoded
from steermoe.models.llm.causal import LLM
from steermoe.models.llm.context import Context, Neighbour
from steermoe.models.llm.prompts import Prompt
from steermoe.models.model import SteerMoE
from steermoe.models.search import Hypothesis
from steermoe.options import DecodeOptions
from steermoe.runtime.batching import map_batched, map_grouped
from steermoe.runtime.threads import map_side_by_side
from steermoe.text.normalize import tokens
from steermoe.text.phonetics import has_homophone, homophone_keys, runs

BATCH_TOKENS = 512
SHORTEST_COPIED = 4  # letters; a shorter word is too common for a neighbour to make it much likelier

TurnInContext = InContext[FirstPass]


def second_pass(
    turns: Sequence[TurnInContext], options: DecodeOptions, evidence: Evidence | None = None
) -> list[NBest]:
    """Each turn's hypotheses, with its transcript first. `evidence` replaces the model's own."""

    def work(model: SteerMoE, own: list[TurnInContext]) -> list[NBest]:
        if llm_writes(model, options):
            return (_cascade if model.config.architecture.is_cascade else _rewrite)(model, own, options.beam)
        return _rescore(model, own, options, evidence or model.config.rescorer.evidence)

    readable = [InContext(turn.item, turn.context.readable()) for turn in turns]
    return map_grouped(work, readable, [turn.item.model for turn in turns])


def _rescore(model: SteerMoE, turns: list[TurnInContext], options: DecodeOptions, evidence: Evidence) -> list[NBest]:
    weights: Weights = getattr(model.config.rescorer, evidence)
    weights = weights.without_llm() if options.decode == "draft" else weights
    lists = [nbest.ranked(weights) for nbest in _biased(model, turns, weights, options.beam)]
    if not weights.needs_llm:
        return lists
    margin = model.config.rescorer.margin
    lists = [contenders(nbest, weights, margin) for nbest in lists]
    return [nbest.ranked(weights) for nbest in _with_llm_features(model, turns, lists, evidence)]


def _biased(model: SteerMoE, turns: list[TurnInContext], weights: Weights, beam: int) -> list[NBest]:
    """The first pass's hypotheses; and for a turn that may hold keywords or names, those of a biased search too."""
    decoder, lists = model.decoder, [turn.item.nbest for turn in turns]
    wanted = [(index, phrases_for(turn.item.nbest, turn.context, weights)) for index, turn in enumerate(turns)]
    wanted = [(index, phrases) for index, phrases in wanted if phrases]
    passes = [turns[index].item for index, _ in wanted]

    def search(_: SteerMoE, batch: list[int]) -> list[list[Hypothesis]]:
        encoded, languages = Encoded.join([passes[i].encoded for i in batch]), [passes[i].language for i in batch]
        return decoder.search(encoded, languages, beam, [wanted[i][1].tree(decoder, weights) for i in batch])

    proposals = by_model(search, [model] * len(passes), [first.turn for first in passes])
    for (index, phrases), proposed in zip(wanted, proposals, strict=True):
        usable = [*lists[index].hypotheses, *(found for found in proposed if found.text and not found.runaway)]
        merged = NBest.of([phrases.respelt(decoder, found) for found in usable]).candidates
        lists[index] = NBest([c.with_features(phrases.features(decoder, c.hypothesis.text)) for c in merged])
    return lists


def contenders(nbest: NBest, weights: Weights, margin: float) -> NBest:
    """The hypotheses that the LLM is asked about: within `margin` nats of the best, and different in their words.

    One with more of the conversation's names may be further behind, since the ear has no say among their spellings.
    """
    best, *others = nbest.candidates
    close = [c for c in others if c.hypothesis.text and not c.hypothesis.runaway]
    close = [c for c in close if best.total(weights) - c.total(weights) <= margin or c.names > best.names]
    distinct: dict[object, Candidate] = {}
    for candidate in [best, *close]:
        distinct.setdefault(_wording(candidate.hypothesis.text), candidate)
    return NBest(list(distinct.values()))


def _wording(text: str) -> tuple[tuple[str, bool], ...]:
    """Its words, and whether each is repeated. How often, only the audio can tell: the LLM always prefers fewer."""
    return tuple((word, len([*run]) > 1) for word, run in groupby(tokens(text, None)))


def impartial(context: Context, nbest: NBest) -> Context:
    """Without the neighbours that hold a rival's word, unless the best hypothesis has a homophone of it.

    An LLM favours a word that it has just read by ten nats or so, which would overrule the ear.
    """
    best, *rivals = (found.text for found in nbest.hypotheses)
    sounds, words = homophone_keys(best), {word for text in rivals for word in runs(text, 1)}
    unheard = " ".join(word for word in words if not has_homophone(word, sounds))
    disputed = {word for word in tokens(unheard, None) if len(word) >= SHORTEST_COPIED}

    def side(turns: tuple[Neighbour, ...]) -> tuple[Neighbour, ...]:
        return tuple(turn for turn in turns if disputed.isdisjoint(tokens(turn.text, None)))

    return replace(context, past=side(context.past), future=side(context.future))


def _with_llm_features(
    model: SteerMoE, turns: list[TurnInContext], lists: list[NBest], evidence: Evidence
) -> list[NBest]:
    """A turn with one hypothesis skips the LLM."""

    def prompt(index: int, audio: Tensor | None) -> Prompt:
        first, context, texts = turns[index].item, contexts[index], [h.text for h in lists[index].hypotheses]
        proposed = tuple(word for word in context.keywords if any(word in text for text in texts))
        # Even without audio it answers an instruction: an instruct model may judge bare text badly.
        return model.transcription_prompt(audio, replace(context, keywords=proposed), first.language)

    if not (asked := [index for index, nbest in enumerate(lists) if len(nbest.candidates) > 1]):
        return lists
    contexts = {index: impartial(turns[index].context, lists[index]) for index in asked}
    texts = [[found.text for found in lists[index].hypotheses] for index in asked]
    passes, drafts = [turns[index].item for index in asked], [own[0] for own in texts]
    audio = audio_of(model, passes, drafts) if evidence == "audio" else repeat(None)
    scores = llm_scores(model.fast_llm, [*map(prompt, asked, audio)], texts, BATCH_TOKENS * model.placement.batch_scale)
    scored = list(lists)
    for index, own in zip(asked, scores, strict=True):
        informed = bool(contexts[index].turns)
        features = ({"llm": logprob, "context": logprob * informed, "length": length} for logprob, length in own)
        scored[index] = NBest([*map(Candidate.with_features, lists[index].candidates, features)])
    return scored


def llm_scores(
    llm: LLM, prompts: Sequence[Prompt], texts: Sequence[Sequence[str]], batch_tokens: float
) -> list[list[tuple[float, int]]]:
    """The log-probability and the number of tokens of each of a prompt's texts, less what they all begin with."""
    rows: list[tuple[Prompt, list[list[int]]]] = []
    for prompt, own in zip(prompts, texts, strict=True):
        # Within a running text, whether the reply ends here says nothing about the words.
        ending = None if prompt.separator is None else -1
        targets = [llm.chat.reply(prompt, text)[:ending] or [llm.chat.end] for text in own]
        columns = zip(*(target[:-1] for target in targets), strict=False)
        shared = [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]
        longer = replace(prompt, after=prompt.after + shared, replied=len(shared))
        rows.append((longer, [target[len(shared) :] for target in targets]))
    sizes = [len(prompt) + sum(map(len, targets)) for prompt, targets in rows]
    batched = map_side_by_side if llm.scores_side_by_side else map_batched
    scores = batched(lambda batch: llm.score([r[0] for r in batch], [r[1] for r in batch]), rows, sizes, batch_tokens)
    return [list(zip(own, map(len, targets), strict=True)) for own, (_, targets) in zip(scores, rows, strict=True)]


def _cascade(model: SteerMoE, turns: list[TurnInContext], beam: int) -> list[NBest]:
    """With `--decode llm`, the LLM writes from tokens that are aligned to the draft.

    The beam and the neighbours have shaped that draft. The LLM has little left to choose, so it writes greedily, and it
    reads the neighbours only if it was trained to. If it writes what the audio does not bear out, the draft stands.
    """
    weights = model.config.rescorer.text.without_llm()
    lists = [nbest.ranked(weights) for nbest in _biased(model, turns, weights, beam)]
    said = [index for index, nbest in enumerate(lists) if nbest.best.text]
    audio = audio_of(model, [turns[i].item for i in said], [lists[i].best.text for i in said])
    contexts = [replace(turn.context, keywords=()) if "context" in model.config.skills else Context() for turn in turns]
    prompts = [
        model.transcription_prompt(own, contexts[i], turns[i].item.language) for i, own in zip(said, audio, strict=True)
    ]
    for index, found in zip(said, write(model, [turns[i].item.turn for i in said], prompts, 1), strict=True):
        if not found.runaway and _borne_out(turns[index].item, found.text, lists[index].best.text):
            lists[index] = NBest.of([found])
    return lists


def _borne_out(first: FirstPass, text: str, draft: str) -> bool:
    """Whether the decoder puts `text` within the rescorer's margin of the draft, as it must a contender."""
    model = first.model
    if text == draft or not model.decoder.fits(text) or not model.decoder.fits(draft):
        return text == draft
    ours, theirs = (model.decoder.score(first.encoded, [own], [first.language]).item() for own in (text, draft))
    return theirs - ours <= model.config.rescorer.margin


def _rewrite(model: SteerMoE, turns: list[TurnInContext], beam: int) -> list[NBest]:
    """With `--decode llm`, the LLM writes again in context. A turn without words stays so: it would invent some."""
    again = {}
    for index, turn in enumerate(turns):
        text = turn.item.nbest.best.text
        context = replace(turn.context, keywords=likely_keywords(text, turn.context.keywords))
        if text and (context.turns or context.keywords):
            again[index] = context
    # Sub-words are copied under the one instruction that was trained, so there keywords only bias the search.
    reads = not model.sub_words or "context" in model.config.skills
    prompts = [
        model.transcription_prompt(turns[i].item.audio, context if reads else Context(), turns[i].item.language)
        for i, context in again.items()
    ]
    vocabulary = model.sub_words or model.fast_llm
    biases = [Phrases(context.keywords).tree(vocabulary, model.config.rescorer.text) for context in again.values()]
    written = dict(zip(again, write(model, [turns[i].item.turn for i in again], prompts, beam, biases), strict=True))
    return [NBest.of([written[i]]) if i in written else turn.item.nbest for i, turn in enumerate(turns)]
