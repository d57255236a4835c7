"""The losses, as sums over their targets.

Targets are counted apart and without the models. So a batch can be split among ranks and passes in
any way, and its gradient is still that of each loss's mean over the whole batch.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from steermoe.model.ctc_head import ctc_costs
from steermoe.model.encoder import Encoded, length_mask
from steermoe.model.network import Network
from steermoe.model.prompts import about
from steermoe.training.examples import Example
from steermoe.training.recipe import Losses


class _Reply(NamedTuple):
    """What the LLM is to say after an example's audio tokens and `text`."""

    loss: str
    example: int
    text: str
    target: list[int]


def count_targets(network: Network, batch: Sequence[Example], weights: Losses) -> Counter[str]:
    """What each loss is divided by: its tokens, or for `features` the clips' frames."""
    counts = Counter(features=sum(_frames(network, example.seconds) for example in batch))
    if weights.head or weights.window:
        counts["head"] = counts["window"] = sum(network.head.targets(example.text) for example in batch)
    if weights.ctc:
        counts["ctc"] = sum(max(1, len(target)) for target in _spelt(network, batch)[0])
    for reply in _replies(network, batch, weights):
        counts[reply.loss] += len(reply.target)
    return counts


def compute_losses(network: Network, batch: Sequence[Example], weights: Losses) -> dict[str, Tensor]:
    """By name, each loss that has a weight and a target in `batch`."""
    encoded = network.encode([example.samples for example in batch])
    stock = None
    if weights.window or weights.features:
        with torch.no_grad():
            stock = network.encode_stock([example.samples for example in batch])
    terms: dict[str, Tensor | None] = {}
    if weights.head or weights.window:
        texts, languages = [example.text for example in batch], [example.language for example in batch]
        terms["head"], terms["window"] = network.head.costs(
            encoded, texts, languages, stock if weights.window else None
        )
    if stock is not None:
        terms["features"] = _feature_distance(network, encoded, stock)
    if weights.ctc:
        terms["ctc"] = _against_embeddings(network, batch, encoded)
    if replies := list(_replies(network, batch, weights)):
        terms |= _through_llm(network, replies, encoded)
    return {name: costs.sum() for name, costs in terms.items() if getattr(weights, name) and costs is not None}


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


def _against_embeddings(network: Network, batch: Sequence[Example], encoded: Encoded) -> Tensor:
    """CTC with the LLM's embeddings as its layer, so it adds no weights and needs no pass through the LLM."""
    audio, embeddings = network.audio_tokens(encoded), network.llm.model.get_input_embeddings().weight
    logits = F.linear(pad_sequence(audio, batch_first=True).to(embeddings), embeddings)
    return ctc_costs(logits.float().log_softmax(-1), [len(clip) for clip in audio], *_spelt(network, batch))


def _replies(network: Network, batch: Sequence[Example], weights: Losses) -> Iterator[_Reply]:
    for index, example in enumerate(batch if weights.through_llm else ()):
        chat = network.llm.chat
        if weights.llm:
            yield _Reply("llm", index, network.config.architecture.instruction, chat.target(example.text))
        for name, exchange in (("answer", example.asked), ("distill", example.distilled)):
            if exchange and getattr(weights, name):
                target = chat.target(exchange.answer)[: None if exchange.complete else -1] or [chat.end]
                yield _Reply(name, index, about(example.text, exchange.question), target)


def _through_llm(network: Network, replies: Sequence[_Reply], encoded: Encoded) -> dict[str, Tensor]:
    """Each loss in a pass of its own, since their prompts differ much in length."""
    llm, audio, costs = network.llm, network.audio_tokens(encoded), {}
    for name in dict.fromkeys(reply.loss for reply in replies):
        own = [reply for reply in replies if reply.loss == name]
        prompts = [llm.chat.prompt(reply.text, audio[reply.example]) for reply in own]
        forced = llm.force(prompts, [reply.target for reply in own])
        costs[name] = F.cross_entropy(forced.logits, forced.targets, reduction="none")
    return costs
