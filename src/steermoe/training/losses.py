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
from steermoe.models.network import Network
from steermoe.training.examples import Example
from steermoe.training.recipe import Losses, Stage


class _Reply(NamedTuple):
    """What the LLM is to say to an example: its transcript, or the answer to a `question`."""

    loss: str
    example: int
    question: str | None
    target: list[int]


def count_targets(network: Network, batch: Sequence[Example], weights: Losses) -> Counter[str]:
    """What each loss is divided by: its tokens, the clips' frames, or the clips that it applies to."""
    counts = Counter(features=sum(_frames(network, example.seconds) for example in batch))
    counts["embedding"] = sum(bool(example.text) for example in batch)
    counts["language"] = len(_in_known_language(network, batch)) if weights.language else 0
    counts["consistency"] = sum(bool(example.context.turns) for example in batch)
    if weights.head or weights.window:
        counts["head"] = counts["window"] = sum(network.head.targets(example.text) for example in batch)
    if weights.ctc:
        counts["ctc"] = sum(max(1, len(target)) for target in _spelt(network, batch)[0])
    for reply in _replies(network, batch, weights):
        counts[reply.loss] += len(reply.target)
    return counts


def compute_losses(network: Network, batch: Sequence[Example], stage: Stage) -> dict[str, Tensor]:
    """By name, each loss that has a weight and a target in `batch`."""
    weights = stage.losses
    terms: dict[str, Tensor | None] = {}
    audio: Sequence[Tensor] = []
    if weights.hears:
        encoded = network.encode([example.samples for example in batch])
        terms |= _through_head(network, batch, weights, encoded)
        audio = network.audio_tokens(encoded) if weights.through_llm else []
    if weights.ctc:
        terms["ctc"] = _against_embeddings(network, batch, audio)
    if weights.embedding:
        terms["embedding"] = _embedding_distance(network, batch, audio)
    terms |= _through_llm(network, batch, stage, audio)
    return {name: costs.sum() for name, costs in terms.items() if getattr(weights, name) and costs is not None}


def _through_head(
    network: Network, batch: Sequence[Example], weights: Losses, encoded: Encoded
) -> dict[str, Tensor | None]:
    terms: dict[str, Tensor | None] = {}
    stock = None
    if weights.window or weights.features:
        with torch.no_grad():
            stock = network.encode_stock([example.samples for example in batch])
        terms["features"] = _feature_distance(network, encoded, stock)
    if weights.head or weights.window:
        texts, languages = [example.text for example in batch], [example.language for example in batch]
        terms["head"], terms["window"] = network.head.costs(
            encoded, texts, languages, stock if weights.window else None
        )
    if weights.language:
        known, logprobs = list(network.head.languages), network.head.language_logprobs(encoded, encoded.mask[:, None])
        rows = _in_known_language(network, batch)
        terms["language"] = -logprobs[rows, 0, [known.index(batch[row].language or "") for row in rows]]
    return terms


def _in_known_language(network: Network, batch: Sequence[Example]) -> list[int]:
    return [row for row, example in enumerate(batch) if example.text and example.language in network.head.languages]


def _frames(network: Network, seconds: float) -> int:
    return int(seconds * network.encoder.frame_rate)


def _feature_distance(network: Network, encoded: Encoded, stock: Encoded) -> Tensor:
    """For each frame of a clip. Its tail is left free, to stand in for the rest of the window."""
    own = length_mask([_frames(network, seconds) for seconds in encoded.seconds], encoded.hidden)
    own = own[:, : stock.hidden.shape[1]]
    ours, theirs = (network.encoder.norm(side.hidden[:, : own.shape[1]]).float() for side in (encoded, stock))
    return (ours - theirs).square().mean(-1)[own]


def _spelt(network: Network, batch: Sequence[Example]) -> tuple[list[list[int]], int]:
    """The transcripts in the LLM's tokens, and CTC's blank: a space, which the LLM reads past."""
    chat = network.llm.chat
    blank = chat.target(" ")[0]
    return [[token for token in chat.target(" " + example.text)[:-1] if token != blank] for example in batch], blank


def _against_embeddings(network: Network, batch: Sequence[Example], audio: Sequence[Tensor]) -> Tensor:
    """CTC with the LLM's embeddings as its layer, so it adds no weights and needs no pass through the LLM."""
    embeddings = network.llm.model.get_input_embeddings().weight
    logits = F.linear(pad_sequence(list(audio), batch_first=True).to(embeddings), embeddings)
    return ctc_costs(logits.float().log_softmax(-1), [len(clip) for clip in audio], *_spelt(network, batch))


def _embedding_distance(network: Network, batch: Sequence[Example], audio: Sequence[Tensor]) -> Tensor | None:
    """For each clip with words: the squared error between the two means, relative to an embedding's own size."""
    spoken = [index for index, example in enumerate(batch) if example.text]
    texts = network.llm.embed([network.llm.chat.tokens(batch[index].text) for index in spoken])
    errors = [
        F.mse_loss(audio[index].mean(0), text.float().mean(0)) / text.float().square().mean()
        for index, text in zip(spoken, texts, strict=True)
    ]
    return torch.stack(errors) if errors else None


def _replies(network: Network, batch: Sequence[Example], weights: Losses) -> Iterator[_Reply]:
    for index, example in enumerate(batch):
        for name in ("llm", "text"):
            if getattr(weights, name):
                yield _Reply(name, index, None, network.llm.chat.target(example.text))
        for name, exchange in (("answer", example.asked), ("distill", example.distilled)):
            if exchange and getattr(weights, name):
                chat = network.llm.chat
                target = chat.target(exchange.answer)[: None if exchange.complete else -1] or [chat.end]
                yield _Reply(name, index, about(example.text, exchange.question), target)


@torch.no_grad()
def _voiced(network: Network, example: Example) -> Context:
    """Its context, with audio tokens for the neighbours that come as sound."""
    audio = iter(network.audio_tokens(network.encode(example.voices)) if example.voices else ())

    def side(turns: tuple[Neighbour, ...]) -> tuple[Neighbour, ...]:
        return tuple(turn if turn.text else replace(turn, audio=next(audio)) for turn in turns)

    return replace(example.context, past=side(example.context.past), future=side(example.context.future))


def _through_llm(
    network: Network, batch: Sequence[Example], stage: Stage, audio: Sequence[Tensor]
) -> dict[str, Tensor]:
    """Each loss in a pass of its own, since their prompts differ much in length."""

    def prompt(reply: _Reply, context: Context) -> Prompt:
        tokens = None if reply.loss == "text" else audio[reply.example]
        if reply.question is not None:
            return network.llm.chat.prompt(reply.question, tokens)
        return network.transcription(tokens, context, batch[reply.example].language, prompted=not stage.attends)

    def continued(prompt: Prompt, reply: _Reply) -> list[int]:
        return network.llm.chat.target(prompt.lead + batch[reply.example].text) if prompt.lead else reply.target

    replies, contexts = list(_replies(network, batch, stage.losses)), [_voiced(network, example) for example in batch]
    costs = {}
    for name in dict.fromkeys(reply.loss for reply in replies):
        own = [reply for reply in replies if reply.loss == name]
        prompts = [prompt(reply, contexts[reply.example]) for reply in own]
        targets = [[reply.target] for reply in own]
        forced = network.llm.force(prompts, [[continued(*pair)] for pair in zip(prompts, own, strict=True)])
        costs[name] = F.cross_entropy(forced.logits, forced.targets, reduction="none")
        if stage.losses.consistency and name in ("llm", "text") and "consistency" not in costs:
            with torch.no_grad():
                alone = network.llm.force([prompt(reply, Context()) for reply in own], targets)
            read, unread = (F.one_hot(side.rows).T.float() @ side.hidden.float() for side in (forced, alone))
            costs["consistency"] = (1 - F.cosine_similarity(read, unread))[
                [bool(context.turns) for context in contexts]
            ]
    return costs
