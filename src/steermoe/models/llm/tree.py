"""Several continuations of one prompt, laid out as one sequence so that the LLM reads what they share once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Tree:
    stem: int  # positions of the prompt
    tokens: list[int]  # that follow it
    paths: list[list[int]]  # for each target, the position that predicts each of its tokens

    @classmethod
    def of(cls, stem: int, targets: Sequence[list[int]]) -> Self:
        nodes: dict[tuple[int, int], int] = {}  # from a parent's position and a token to the token's position
        paths = [[stem - 1] for _ in targets]
        for path, target in zip(paths, targets, strict=True):
            for token in target[:-1]:
                path.append(nodes.setdefault((path[-1], token), stem + len(nodes)))
        return cls(stem, [token for _, token in nodes], paths)


def tree_mask(trees: Sequence[Tree], cached: int, inputs: Tensor) -> dict[str, Tensor]:
    """The LLM's arguments that let each token see its own ancestors alone, after `cached` positions."""
    seen = torch.ones(len(trees), inputs.shape[1], inputs.shape[1], dtype=torch.bool).tril()
    for row, tree in zip(seen, trees, strict=True):
        nodes = slice(tree.stem, tree.stem + len(tree.tokens))
        row[nodes, nodes] = False
        for path in map(torch.tensor, tree.paths):
            row[path[:, None], path] = path[:, None] >= path
    seen = torch.cat([seen.new_ones(*seen.shape[:2], cached), seen], 2).to(inputs.device)
    bias = inputs.new_zeros(seen.shape).masked_fill(~seen, torch.finfo(inputs.dtype).min)
    return {"attention_mask": bias[:, None], "position_ids": seen.sum(2) - 1}
