"""Contextual biasing: a prefix tree of phrases, whose tokens earn a bonus in a beam search."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(eq=False)
class _Node:
    bonus: float = 0.0  # nats for the tokens that lead here
    kept: float = 0.0  # the part of `bonus` that belongs to a whole phrase, and stays if the match breaks off
    children: dict[int, "_Node"] = field(default_factory=dict)


class Match(NamedTuple):
    """Where a hypothesis stands in the tree. A phrase that it begins and does not finish earns nothing."""

    root: _Node
    node: _Node
    earned: float = 0.0  # by the phrases that it has left behind

    @property
    def bonus(self) -> float:
        return self.earned + self.node.bonus

    @property
    def final_bonus(self) -> float:
        """If the hypothesis ends here."""
        return self.earned + self.node.kept

    def then(self, token: int) -> "Match":
        if token in self.node.children:
            return Match(self.root, self.node.children[token], self.earned)
        if self.node is self.root:
            return self
        return Match(self.root, self.root.children.get(token, self.root), self.final_bonus)

    @property
    def next_tokens(self) -> list[int]:
        """Those that continue or begin a phrase."""
        return [*self.node.children, *self.root.children]


def prefix_tree(phrases: Iterable[tuple[Sequence[int], float]]) -> Match:
    """From each phrase's tokens and its bonus in nats a token, the match of a hypothesis that has no tokens yet."""
    root = _Node()
    for tokens, bonus in sorted(phrases, key=lambda phrase: len(phrase[0])):
        node = root
        for depth, token in enumerate(tokens, 1):
            node = node.children.setdefault(token, _Node(kept=node.kept))
            node.bonus = max(node.bonus, depth * bonus)
        node.kept = max(node.kept, len(tokens) * bonus)
    return Match(root, root)


UNBIASED = prefix_tree([])
