"""A file's skeleton as a tree to walk and measure."""

import re
from collections.abc import Container, Sequence

import numpy as np

from avatar import skeleton
from avatar.motion.capture import Node

_HINTS = {
    "hip": "thigh|upleg|upperleg|femur|hip$",
    "knee": "knee|shin|calf|lowerleg|lowleg|tibia|(left|right)leg$",
    "ankle": "ankle|foot",
    "shoulder": "upperarm|uparm|humerus|shldr|(left|right)arm$",
    "elbow": "elbow|forearm|lowerarm|lowarm|radius",
    "wrist": "(wrist|hand)(left|right|l|r)?$",
    "thumb": "thumb",
    "neck": "neck",
    "head": "(?<!fore)head(?!top|end|tip|nub|leaf)",
}


class Tree:
    """A skeleton with the positions (N, n, 3) of its nodes in some frames."""

    def __init__(self, nodes: Sequence[Node], positions: np.ndarray) -> None:
        self.nodes, self.positions = nodes, positions
        self.children: list[list[int]] = [[] for _ in nodes]
        self.length = [self.distance(i, node.parent) if node.parent >= 0 else 0.0 for i, node in enumerate(nodes)]
        self.plain = [re.sub("[^a-z]", "", node.name.rpartition(":")[2].lower()) for node in nodes]
        self.reach = [0.0] * len(nodes)
        for index in reversed(range(len(nodes))):
            if (parent := nodes[index].parent) >= 0:
                self.children[parent].insert(0, index)
                self.reach[parent] = max(self.reach[parent], self.reach[index] + self.length[index])

    def distance(self, a: int, b: int) -> float:
        return float(np.linalg.norm(self.positions[a] - self.positions[b], axis=-1).mean())

    def direction(self, a: int, b: int) -> np.ndarray:
        return skeleton.unit(self.positions[b] - self.positions[a])

    def hinted(self, node: int, joint: str) -> bool:
        return bool(re.search(_HINTS[joint], self.plain[node])) and not re.search("twist|roll", self.plain[node])

    def chain(self, node: int, most: float = np.inf, avoid: Container[int] = ()) -> list[int]:
        """The longest way from a node down to a tip, leaving out branches longer than `most` or in `avoid`."""
        nodes = [node]
        while below := [
            child
            for child in self.children[nodes[-1]]
            if self.reach[child] + self.length[child] <= most and child not in avoid
        ]:
            nodes.append(max(below, key=lambda child: self.reach[child] + self.length[child]))
        return nodes

    def ancestry(self, node: int) -> list[int]:
        """The way from the root down to a node."""
        return [*self.ancestry(self.nodes[node].parent), node] if node >= 0 else []

    def fork(self, a: int, b: int) -> int:
        shared = [x for x, y in zip(self.ancestry(a), self.ancestry(b), strict=False) if x == y]
        if not shared:
            raise ValueError(f"skeleton: {self.nodes[a].name} and {self.nodes[b].name} are not connected")
        return shared[-1]

    def between(self, above: int, node: int) -> list[int]:
        """The nodes after the fork of the two, down to `node` itself."""
        return self.ancestry(node)[len(self.ancestry(self.fork(above, node))) :]
