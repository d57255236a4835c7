"""The losses, each a mean over its own targets in the batch."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from steermoe.model.encoder import Encoded, length_mask
from steermoe.model.network import Network
from steermoe.model.prompts import about
from steermoe.training.examples import Example
from steermoe.training.recipe import Losses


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
    if weights.through_llm:
        terms |= _through_llm(network, batch, encoded, weights)
    return {
        name: costs.mean()
        for name, costs in terms.items()
        if getattr(weights, name) and costs is not None and len(costs)
    }


def _feature_distance(network: Network, encoded: Encoded, stock: Encoded) -> Tensor:
    """For each frame of a clip. Its tail is left free, to stand in for the rest of the window."""
    own = length_mask([int(seconds * network.encoder.frame_rate) for seconds in encoded.seconds], encoded.hidden)
    own = own[:, : stock.hidden.shape[1]]
    ours, theirs = (network.encoder.norm(side.hidden[:, : own.shape[1]]).float() for side in (encoded, stock))
    return (ours - theirs).square().mean(-1)[own]


def _through_llm(network: Network, batch: Sequence[Example], encoded: Encoded, weights: Losses) -> dict[str, Tensor]:
    chat, instruction = network.llm.chat, network.config.architecture.instruction
    names, prompts, targets = [], [], []
    for example, audio in zip(batch, network.audio_tokens(encoded), strict=True):
        if weights.llm:
            names.append("llm")
            prompts.append(chat.prompt(instruction, audio))
            targets.append(chat.target(example.text))
        for name, exchange in (("answer", example.asked), ("distill", example.distilled)):
            if exchange and getattr(weights, name):
                names.append(name)
                prompts.append(chat.prompt(about(example.text, exchange.question), audio))
                targets.append(chat.target(exchange.answer)[: None if exchange.complete else -1] or [chat.end])
    if not prompts:
        return {}
    forced = network.llm.force(prompts, targets)
    costs = F.cross_entropy(forced.logits, forced.targets, reduction="none").split([len(t) for t in targets])
    return {
        name: torch.cat([row for owner, row in zip(names, costs, strict=True) if owner == name])
        for name in dict.fromkeys(names)
    }
