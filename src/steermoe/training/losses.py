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
    terms: dict[str, Tensor] = {}
    if weights.head or weights.window:
        terms |= _through_head(network, batch, encoded, stock if weights.window else None)
    if stock is not None:
        terms["features"] = _feature_distance(network, encoded, stock)
    if weights.through_llm:
        terms |= _through_llm(network, batch, encoded, weights)
    return {name: costs.mean() for name, costs in terms.items() if getattr(weights, name) and len(costs)}


def _through_head(
    network: Network, batch: Sequence[Example], encoded: Encoded, stock: Encoded | None
) -> dict[str, Tensor]:
    texts, languages = [example.text for example in batch], [example.language for example in batch]
    forced = network.head.force(encoded, texts, languages)
    logprobs = forced.logits.log_softmax(-1)
    costs = F.nll_loss(logprobs, forced.targets, reduction="none")
    if stock is None:
        return {"head": costs}
    with torch.no_grad():
        teacher = network.head.force(stock, texts, languages).logits.log_softmax(-1)
    divergence = F.kl_div(logprobs, teacher, reduction="none", log_target=True).sum(-1)
    # The teacher invents words in silence, so it teaches speech only. There it alone teaches the
    # language: labels would draw every other language towards the few in the data.
    speech = torch.tensor([bool(text) for text in texts], device=costs.device)[forced.rows]
    opening = forced.rows.diff(prepend=forced.rows.new_full((1,), -1)) > 0
    return {"head": costs[~(speech & opening)], "window": divergence[speech]}


def _feature_distance(network: Network, encoded: Encoded, stock: Encoded) -> Tensor:
    """For each frame of a clip. Its tail is left free, to stand in for the rest of the window."""
    rate = stock.hidden.shape[1] / network.encoder.window
    own = length_mask([int(seconds * rate) for seconds in encoded.seconds], encoded.hidden)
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
