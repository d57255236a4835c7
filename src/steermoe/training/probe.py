"""A first projection in closed form, which saves most of the passes through the LLM that a random one needs.

Each pooled frame is regressed on the mean embedding of what the LLM should say about its clip. The
projection's first factor keeps the directions that are best predicted, so that a few hundred examples
are enough for the second to learn how the LLM wants to be told.
"""

from collections.abc import Iterable, Sequence

import torch

from steermoe.models.model import SteerMoE
from steermoe.training.examples import Example
from steermoe.training.frames import encode

RIDGE = 0.01  # of a feature's mean square


@torch.no_grad()
def fit_projection(model: SteerMoE, batches: Iterable[Sequence[Example]], token_scale: float) -> None:
    """Audio tokens come out about `token_scale` times as large as the LLM's embeddings."""
    assert model.aligner.projection is not None
    llm, embeddings = model.llm, model.llm.embeddings
    frames, wanted = [], []
    for batch in filter(None, batches):
        pooled = [heard.frames for heard in model.projector.hear(encode(model, batch))]
        for example, clip in zip(batch, pooled, strict=True):
            said = llm.chat.target(" " + (example.asked.answer if example.asked else example.text))[:-1]
            frames.append(clip.cpu())
            wanted.append(embeddings[said].float().mean(0).cpu().expand(len(clip), -1))
    inputs, targets = torch.cat(frames), torch.cat(wanted)
    mean, gram = targets.mean(0), inputs.T @ inputs
    ridge = RIDGE * gram.diagonal().mean() * torch.eye(len(gram))
    weight = torch.linalg.solve(gram + ridge, inputs.T @ (targets - mean))

    reduction, expansion, bias = model.aligner.projection.parameters()
    variances, directions = torch.linalg.eigh(weight.T @ gram @ weight / len(inputs))
    directions = directions[:, -len(reduction) :]
    # The reduced frames have a length of about 1, so that one learning rate suits any encoder.
    length = variances[-len(reduction) :].sum().clamp(min=1e-12).sqrt()
    size = token_scale * embeddings.float().norm(dim=1).mean().item() / (length**2 + mean.square().sum()).sqrt()
    reduction.copy_((weight @ directions).T / length)
    expansion.copy_(size * length * directions)
    bias.copy_(size * mean)
