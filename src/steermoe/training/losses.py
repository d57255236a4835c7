"""The losses, as sums over their targets.

Targets are counted apart and without the models. So a batch can be split among ranks and passes in
any way, and its gradient is still that of each loss's mean over the whole batch.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from steermoe.models.decoders.ctc import ctc_costs
from steermoe.models.encoders.base import Encoded, length_mask
from steermoe.models.llm.context import Context, Neighbour
from steermoe.models.llm.prompts import Prompt, about
from steermoe.models.model import SteerMoE
from steermoe.training.examples import Example
from steermoe.training.frames import KeptFrames, encode, hear
from steermoe.training.recipe import Losses, Stage


class _Reply(NamedTuple):
    """What the LLM is to say to an example: its transcript, or the answer to a `question`."""

    loss: str
    example: int
    question: str | None
    target: list[int]


def count_targets(model: SteerMoE, batch: Sequence[Example], weights: Losses) -> Counter[str]:
    """What each loss is divided by: its tokens, the clips' frames, or the clips that it applies to."""
    counts = Counter(features=sum(_frames(model, example.seconds) for example in batch))
    counts["embedding"] = sum(bool(example.text) for example in batch)
    counts["language"] = len(_in_known_language(model, batch)) if weights.language else 0
    counts["consistency"] = sum(bool(example.context.turns) for example in batch)
    if weights.head or weights.window:
        counts["head"] = counts["window"] = sum(model.decoder.count_targets(example.text) for example in batch)
    if weights.ctc:
        counts["ctc"] = sum(max(1, len(target)) for target in _spelt(model, batch)[0])
    for reply in _replies(model, batch, weights):
        counts[reply.loss] += len(reply.target)
    return counts


def compute_losses(
    model: SteerMoE, batch: Sequence[Example], stage: Stage, kept: KeptFrames | None = None
) -> dict[str, Tensor]:
    """By name, each loss that has a weight and a target in `batch`."""
    weights = stage.losses
    terms: dict[str, Tensor | None] = {}
    audio: Sequence[Tensor] = []
    if kept:
        audio = model.projector.project(kept(batch))
    elif weights.hears:
        encoded = encode(model, batch)
        terms |= _through_decoder(model, batch, weights, encoded)
        audio = model.projector.project(hear(model, batch, encoded)) if weights.through_llm else []
    if weights.ctc:
        terms["ctc"] = _against_embeddings(model, batch, audio)
    if weights.embedding:
        terms["embedding"] = _embedding_distance(model, batch, audio)
    terms |= _through_llm(model, batch, stage, audio)
    return {name: costs.sum() for name, costs in terms.items() if getattr(weights, name) and costs is not None}


def _through_decoder(
    model: SteerMoE, batch: Sequence[Example], weights: Losses, encoded: Encoded
) -> dict[str, Tensor | None]:
    terms: dict[str, Tensor | None] = {}
    stock = None
    if weights.window or weights.features:
        with torch.no_grad():
            stock = model.encoder.encode_stock([example.samples for example in batch])
        terms["features"] = _feature_distance(model, encoded, stock)
    if weights.head or weights.window:
        texts, languages = [example.text for example in batch], [example.language for example in batch]
        terms["head"], terms["window"] = model.decoder.loss(
            encoded, texts, languages, stock if weights.window else None
        )
    logprobs = model.decoder.language_logprobs(encoded, encoded.mask[:, None]) if weights.language else None
    if logprobs is not None:
        rows = _in_known_language(model, batch)
        terms["language"] = -logprobs[rows, 0, [model.decoder.languages.index(batch[r].language or "") for r in rows]]
    return terms


def _in_known_language(model: SteerMoE, batch: Sequence[Example]) -> list[int]:
    return [row for row, example in enumerate(batch) if example.text and example.language in model.decoder.languages]


def _frames(model: SteerMoE, seconds: float) -> int:
    return int(seconds * model.encoder.frame_rate)


def _feature_distance(model: SteerMoE, encoded: Encoded, stock: Encoded) -> Tensor:
    """For each frame of a clip. Its tail is left free, to stand in for the rest of the window."""
    own = length_mask([_frames(model, seconds) for seconds in encoded.seconds], encoded.hidden)
    own = own[:, : stock.hidden.shape[1]]
    ours, theirs = (model.encoder.base.norm(side.hidden[:, : own.shape[1]]).float() for side in (encoded, stock))
    return (ours - theirs).square().mean(-1)[own]


def _spelt(model: SteerMoE, batch: Sequence[Example]) -> tuple[list[list[int]], int]:
    """The transcripts in the LLM's tokens, and CTC's blank: a space, which the LLM reads past."""
    chat = model.llm.chat
    blank = chat.target(" ")[0]
    return [[token for token in chat.target(" " + example.text)[:-1] if token != blank] for example in batch], blank


def _against_embeddings(model: SteerMoE, batch: Sequence[Example], audio: Sequence[Tensor]) -> Tensor:
    """CTC with the LLM's embeddings as its layer, so it adds no weights and needs no pass through the LLM."""
    embeddings = model.llm.embeddings
    logits = F.linear(pad_sequence(list(audio), batch_first=True).to(embeddings), embeddings)
    return ctc_costs(logits.float().log_softmax(-1), [len(clip) for clip in audio], *_spelt(model, batch))


def _embedding_distance(model: SteerMoE, batch: Sequence[Example], audio: Sequence[Tensor]) -> Tensor | None:
    """For each clip with words: the squared error between the two means, relative to an embedding's own size."""
    spoken = [index for index, example in enumerate(batch) if example.text]
    texts = model.llm.embed([model.llm.chat.tokens(batch[index].text) for index in spoken])
    errors = [
        F.mse_loss(audio[index].mean(0), text.float().mean(0)) / text.float().square().mean()
        for index, text in zip(spoken, texts, strict=True)
    ]
    return torch.stack(errors) if errors else None


def _replies(model: SteerMoE, batch: Sequence[Example], weights: Losses) -> Iterator[_Reply]:
    for index, example in enumerate(batch):
        for name in ("llm", "text"):
            if getattr(weights, name):
                chat = model.llm.chat
                tokenize = model.sub_words.tokenize if name == "llm" and model.sub_words else chat.tokens
                yield _Reply(name, index, None, [*tokenize(example.text), chat.end])
        for name, exchange in (("answer", example.asked), ("distill", example.distilled)):
            if exchange and getattr(weights, name):
                chat = model.llm.chat
                target = chat.target(exchange.answer)[: None if exchange.complete else -1] or [chat.end]
                yield _Reply(name, index, about(example.text, exchange.question), target)


@torch.no_grad()
def _voiced(model: SteerMoE, example: Example) -> Context:
    """Its context, with audio tokens for the neighbours that come as sound."""
    audio = iter(model.projector(model.encoder.encode(example.voices)) if example.voices else ())

    def side(turns: tuple[Neighbour, ...]) -> tuple[Neighbour, ...]:
        return tuple(turn if turn.text else replace(turn, audio=next(audio)) for turn in turns)

    return replace(example.context, past=side(example.context.past), future=side(example.context.future))


def _through_llm(model: SteerMoE, batch: Sequence[Example], stage: Stage, audio: Sequence[Tensor]) -> dict[str, Tensor]:
    """Each loss in a pass of its own, since their prompts differ much in length."""

    def prompt(reply: _Reply, context: Context) -> Prompt:
        tokens = None if reply.loss == "text" else audio[reply.example]
        if reply.question is not None:
            return model.llm.chat.prompt(reply.question, tokens)
        return model.transcription_prompt(tokens, context, batch[reply.example].language, prompted=not stage.attends)

    def continued(prompt: Prompt, reply: _Reply) -> list[int]:
        return model.llm.chat.reply(prompt, batch[reply.example].text) if prompt.separator else reply.target

    replies, contexts = list(_replies(model, batch, stage.losses)), [_voiced(model, example) for example in batch]
    costs = {}
    for name in dict.fromkeys(reply.loss for reply in replies):
        own = [reply for reply in replies if reply.loss == name]
        prompts = [prompt(reply, contexts[reply.example]) for reply in own]
        targets = [[reply.target] for reply in own]
        forced = model.fast_llm.force(prompts, [[continued(*pair)] for pair in zip(prompts, own, strict=True)])
        costs[name] = F.cross_entropy(forced.logits, forced.targets, reduction="none")
        if stage.losses.consistency and name in ("llm", "text") and "consistency" not in costs:
            with torch.no_grad():
                alone = model.fast_llm.force([prompt(reply, Context()) for reply in own], targets)
            read, unread = (F.one_hot(side.rows).T.float() @ side.hidden.float() for side in (forced, alone))
            costs["consistency"] = (1 - F.cosine_similarity(read, unread))[
                [bool(context.turns) for context in contexts]
            ]
    return costs
