"""Which of a file's nodes is which human joint, from the skeleton's branching and proportions, with names as hints."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import combinations, pairwise

import numpy as np

from avatar import skeleton
from avatar.motion.capture import Node

SIDES = ("left", "right")
LIMB_JOINTS = {"leg": ("hip", "knee", "ankle"), "arm": ("shoulder", "elbow", "wrist")}
_HINTS = {
    "hip": "thigh|upleg|upperleg|femur|hip$",
    "knee": "knee|shin|calf|lowerleg|lowleg|tibia|(left|right)leg$",
    "ankle": "ankle|foot",
    "shoulder": "upperarm|uparm|humerus|shldr|(left|right)arm$",
    "elbow": "elbow|forearm|lowerarm|lowarm|radius",
    "wrist": "(wrist|hand)(left|right|l|r)?$",
    "neck": "neck",
    "head": "head(?!top|end|tip|nub)",
}


@dataclass(frozen=True)
class Anatomy:
    """`nodes` gives the node for each of our joints that the file has, and perhaps for the "crown" of the head."""

    nodes: dict[str, int]
    #: The names put left where the geometry of a right-handed file has right.
    left_handed: bool


class _Tree:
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

    def chain(self, node: int, most: float = np.inf) -> list[int]:
        """The longest way from a node down to a tip, leaving out branches longer than `most`."""
        nodes = [node]
        while below := [child for child in self.children[nodes[-1]] if self.reach[child] + self.length[child] <= most]:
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


def identify(nodes: Sequence[Node], positions: np.ndarray, joint_map: Mapping[str, str] | None) -> Anatomy:
    """Find the human joints among `nodes`, given their `positions` (N, n, 3) in some frames and any known joints."""
    tree = _Tree(nodes, positions)
    given = _look_up(nodes, joint_map or {})
    limbs = [f"{side}_{joint}" for joints in LIMB_JOINTS.values() for joint in joints for side in SIDES]
    found = {} if set(limbs) <= set(given) else _find_limbs(tree)
    if not given and _on_all_fours(tree, found):
        raise ValueError("skeleton: not a humanoid: it has a long back and goes on four legs")
    found |= given
    for side in SIDES:
        for joints in LIMB_JOINTS.values():
            for upper, lower in pairwise(f"{side}_{joint}" for joint in joints):
                if found[upper] not in tree.ancestry(found[lower]) or not tree.distance(found[upper], found[lower]):
                    names = f"{nodes[found[lower]].name} is not below {upper} {nodes[found[upper]].name}"
                    raise ValueError(f"joint map: {lower} {names} in the skeleton")
    found = _find_ends(tree, found) | _find_trunk(tree, found) | found
    return Anatomy(found, _handedness(tree, found) < -0.25)


def _look_up(nodes: Sequence[Node], joint_map: Mapping[str, str]) -> dict[str, int]:
    index = {node.name.lower(): number for number, node in enumerate(nodes) if node.name}
    for ours, theirs in joint_map.items():
        if ours not in skeleton.JOINT_INDEX:
            raise ValueError(f"joint map: {ours!r} is not one of {', '.join(skeleton.JOINT_NAMES)}")
        if theirs.lower() not in index:
            close = [nodes[index[name]].name for name in get_close_matches(theirs.lower(), index, n=5, cutoff=0)]
            raise ValueError(f"joint map: the file has no joint {theirs!r}; the nearest are {', '.join(close)}")
    return {ours: index[theirs.lower()] for ours, theirs in joint_map.items()}


def _named_side(tree: _Tree, nodes: Sequence[int], others: Sequence[int]) -> int:
    """Positive if `nodes` are named as the left counterparts of `others`, negative if as the right, else 0."""
    votes = 0
    for node, other in zip(nodes, others, strict=False):
        a, b = tree.nodes[node].name.lower(), tree.nodes[other].name.lower()
        a, b = a.replace("left", "l").replace("right", "r"), b.replace("left", "l").replace("right", "r")
        differences = [x + y for x, y in zip(a, b, strict=False) if x != y]
        votes += (differences == ["lr"]) - (differences == ["rl"])
    return votes


def _fit_limb(tree: _Tree, chain: list[int], other: list[int], kind: str) -> tuple[float, tuple[int, ...]]:
    """The three nodes of a chain that are most like a limb's joints, and how unlike they are (0 is a typical limb)."""
    # Nodes in one place count as one joint. The last of them carries the rotations of all, and any may have the name.
    places = np.cumsum([tree.length[node] + 1e-9 * (not tree.nodes[node].name) for node in chain])
    arc = np.unique(places)
    groups = [[node for node, place in zip(chain, places, strict=True) if place == at] for at in arc]
    hints = [[any(tree.hinted(node, joint) for node in group) for group in groups] for joint in LIMB_JOINTS[kind]]
    other = [
        mate for node, mate in zip(chain, other, strict=False) if any(node == group[-1] for group in groups)
    ] or other
    chain = [group[-1] for group in groups]
    # Relative to the upper bone: what lies beyond the limb, the distance to the other limb, and the lower bone's spread.
    end_ratio, width_ratio, spread = (0.45, 0.45, 0.13) if kind == "leg" else (0.55, 1.3, 0.3)
    widths = [tree.distance(node, other[min(at, len(other) - 1)]) for at, node in enumerate(chain)]
    # A twist bone never bends, and the joint that it twists about is as good a match for length as a real one.
    rigid = [False] * len(chain)
    for at in range(1, len(chain) - 1):
        cosines = np.vecdot(tree.direction(*chain[at - 1 : at + 1]), tree.direction(*chain[at : at + 2]))
        rigid[at] = np.ptp(cosines) < 5e-4
    points = tree.positions[chain[:14]]
    chords = np.linalg.norm(points[:, None] - points, axis=-1).mean(axis=-1)  # A limb bends only at its joints.
    best: tuple[float, tuple[int, ...]] = (np.inf, ())
    for i, j, k in combinations(range(len(points)), 3):
        upper, lower, end = arc[j] - arc[i], arc[k] - arc[j], arc[-1] - arc[k]
        if min(upper, lower) <= 0.1 * arc[-1]:
            continue
        cost = (np.log(lower / upper / 0.95) / spread) ** 2
        cost += ((min(end / upper, 2.0) - end_ratio) / 0.3) ** 2 + (max((arc[i] - arc[0]) / upper - 0.5, 0) / 0.3) ** 2
        cost += min(np.log(widths[i] / upper / width_ratio + 1e-9) ** 2 / 0.15, 12)
        cost += 4 * (rigid[j] + rigid[k]) + 40 * (2 - chords[i, j] / upper - chords[j, k] / lower)
        cost -= 3 * (len(tree.children[chain[k]]) > 2)  # Fingers and toes fan out from here.
        cost += 6 * (not tree.nodes[chain[k]].name) + 0.01 * i - 4 * (hints[0][i] + hints[1][j] + hints[2][k])
        best = min(best, (cost, (chain[i], chain[j], chain[k])))
    return best


def _fit_pair(tree: _Tree, pair: tuple[list[int], list[int]], kind: str) -> list[tuple[float, tuple[int, ...]]]:
    """Fit both limbs. A prop makes one chain too long, so the better fit stands for both where their bones agree."""
    fits = [_fit_limb(tree, *pair, kind), _fit_limb(tree, pair[1], pair[0], kind)]
    better = int(fits[1][0] < fits[0][0])
    (cost, joints), own, other = fits[better], pair[better], pair[1 - better]
    places = [own.index(node) for node in joints]
    if places and places[-1] < len(other):
        lengths = [[tree.length[node] for node in chain[1 : places[-1] + 1]] for chain in pair]
        if np.allclose(*lengths, rtol=0.2):
            fits[1 - better] = cost, tuple(other[place] for place in places)
    return fits


def _limb_pairs(tree: _Tree) -> list[tuple[list[int], list[int]]]:
    """Pairs of sibling chains that mirror each other and could be limbs, the likeliest first."""
    scored = []
    for siblings in tree.children:
        longest = sorted(siblings, key=lambda node: -tree.reach[node])[:12]
        chains = [chain for chain in map(tree.chain, sorted(longest)) if len(chain) >= 3]
        for a, b in combinations(chains, 2):
            bones = [np.array([tree.length[node] for node in chain[1:]]) for chain in (a, b)]
            shared = max(min(map(len, bones)) - 1, 2)  # The last bone may be a prop.
            size = min(bones[0].sum(), bones[1].sum())
            if size <= 0 or np.sort(bones[0])[-2] < 0.1 * size:
                continue
            mismatch = np.abs(bones[0][:shared] - bones[1][:shared]).sum() / size
            if mismatch < 0.25 or _named_side(tree, a, b):
                named = any(tree.hinted(node, joint) for node in a for joint in ("knee", "elbow", "ankle", "wrist"))
                scored.append((size * (1 - min(mismatch, 0.25)) * (3 if named else 1), a, b))
    return [(a, b) for _, a, b in sorted(scored, key=lambda entry: -entry[0])]


def _find_limbs(tree: _Tree) -> dict[str, int]:
    pairs = _limb_pairs(tree)[:8]
    for first, second in combinations(pairs, 2):
        starts = [chain[0] for chain in (*first, *second)]
        ways = [tree.ancestry(start) for start in starts]
        if any(a in way for a in starts for way in ways if way[-1] != a) or len(set(starts)) < 4:
            continue
        if ways[0][0] != ways[2][0] or ways[0][-2] == ways[2][-2]:
            continue
        # Skeletons are rooted at the hips, so the legs fork nearer to the root.
        depth = [tree.distance(tree.fork(starts[0], starts[2]), way[-2]) for way in ways[::2]]
        limbs = dict(zip(LIMB_JOINTS, (first, second) if depth[0] <= depth[1] else (second, first), strict=True))
        fits = {kind: _fit_pair(tree, pair, kind) for kind, pair in limbs.items()}
        if max(cost for pair in fits.values() for cost, _ in pair) < 35:
            return _assign_sides(tree, {kind: [joints for _, joints in pair] for kind, pair in fits.items()})
    joints = sum(bool(node.name) for node in tree.nodes)
    raise ValueError(
        f"skeleton: not a humanoid: its {joints} joints, from {tree.nodes[0].name!r} down, do not form two legs and "
        "two arms of three joints each; if it is one, pass a joint map"
    )


def _assign_sides(tree: _Tree, limbs: dict[str, list[tuple[int, ...]]]) -> dict[str, int]:
    def labelled() -> dict[str, int]:
        return {
            f"{side}_{joint}": node
            for kind, pair in limbs.items()
            for side, nodes in zip(SIDES, pair, strict=True)
            for joint, node in zip(LIMB_JOINTS[kind], nodes, strict=True)
        }

    across = {kind: tree.direction(pair[1][0], pair[0][0]) for kind, pair in limbs.items()}
    if np.vecdot(across["leg"], across["arm"]).mean() < 0:
        limbs["arm"].reverse()
    named = sum(_named_side(tree, *pair) for pair in limbs.values())
    if (named or _handedness(tree, labelled() | _find_ends(tree, labelled()))) < 0:
        limbs = {kind: pair[::-1] for kind, pair in limbs.items()}
    return labelled()


def _on_all_fours(tree: _Tree, found: Mapping[str, int]) -> bool:
    """Whether the back is longer than the legs, as no human's is, and the limbs stand at right angles to it."""
    hip, knee, ankle, shoulder, _, wrist = (found[f"left_{j}"] for joints in LIMB_JOINTS.values() for j in joints)
    back, leg, arm = tree.direction(hip, shoulder), tree.direction(hip, ankle), tree.direction(shoulder, wrist)
    long_back = tree.distance(hip, shoulder) > 0.9 * (tree.distance(hip, knee) + tree.distance(knee, ankle))
    return long_back and np.vecdot(leg, back).mean() > -0.6 and np.vecdot(leg, arm).mean() > 0.5


def _handedness(tree: _Tree, found: Mapping[str, int]) -> float:
    """About 1 if knees bend backwards and toes point forwards with the left side where `found` has it, else -1."""
    left, evidence = tree.direction(found["right_hip"], found["left_hip"]), 0.0
    for side in SIDES:
        hip, knee, ankle = (found[f"{side}_{joint}"] for joint in LIMB_JOINTS["leg"])
        foot = tree.direction(ankle, found.get(f"{side}_foot", ankle))
        evidence += np.vecdot(np.cross(tree.direction(hip, knee) + foot, tree.direction(knee, ankle)), left).mean() / 2
    return evidence


def _find_ends(tree: _Tree, found: Mapping[str, int]) -> dict[str, int]:
    """The balls of the feet and the knuckles: the nodes nearest to their usual distance beyond ankle and wrist."""
    ends = {}
    for side in SIDES:
        for end, middle, last in (("foot", "knee", "ankle"), ("hand", "elbow", "wrist")):
            node = found[f"{side}_{last}"]
            usual = 0.35 * tree.distance(found[f"{side}_{middle}"], node)
            beyond = [other for other in tree.chain(node, 3.5 * usual)[1:] if tree.distance(node, other) > 0.1 * usual]
            if beyond:
                misses = [abs(np.log(tree.distance(node, other) / usual)) for other in beyond]
                ends[f"{side}_{end}"] = beyond[int(np.argmin(np.add(misses, 0.3 * np.arange(len(beyond)))))]
    return ends


def _find_trunk(tree: _Tree, found: Mapping[str, int]) -> dict[str, int]:
    pelvis = found.get("pelvis", tree.fork(found["left_hip"], found["right_hip"]))
    fork = tree.fork(found["left_shoulder"], found["right_shoulder"])
    trunk = {"pelvis": pelvis}
    for side in SIDES:
        if collar := tree.between(fork, found[f"{side}_shoulder"])[:-1]:
            trunk[f"{side}_collar"] = collar[0]
    hips, shoulders = (sum(tree.positions[found[f"{side}_{j}"]] for side in SIDES) / 2 for j in ("hip", "shoulder"))
    rise = shoulders - hips
    if not np.vecdot(rise, rise).all() or not tree.distance(found["left_hip"], found["right_hip"]):
        raise ValueError("skeleton: not a humanoid: its hips coincide with each other or with its shoulders")

    def height(node: int) -> float:
        """0 at the hips and 1 at the shoulders."""
        return float((np.vecdot(tree.positions[node] - hips, rise) / np.vecdot(rise, rise)).mean())

    arms = {node for side in SIDES for node in tree.ancestry(found[f"{side}_shoulder"])}
    spine, upper = tree.between(pelvis, fork), []
    if branches := [tree.chain(child) for child in tree.children[fork] if child not in arms]:
        upper = max(branches, key=lambda way: height(way[-1]) + any(tree.hinted(node, "head") for node in way))
        upper = [node for node in upper if tree.nodes[node].name]
    if len(spine) > 1 and tree.hinted(fork, "neck"):  # 3ds Max's Biped hangs the collars on the neck.
        upper.insert(0, spine.pop())
    if upper:
        faces = [node for node in upper if len(tree.children[node]) > 1][:1]
        signs = {node: 2 * tree.hinted(node, "head") + (node in faces) - abs(height(node) - 1.33) for node in upper}
        trunk["head"] = max(upper, key=lambda node: signs[node] - 0.3 * (node == upper[0]))
        if len(crown := tree.children[trunk["head"]]) == 1 and tree.length[crown[0]] > 0:
            trunk["crown"] = crown[0]
        necks = upper[: upper.index(trunk["head"])]
        if necks:
            trunk["neck"] = next((node for node in necks if tree.length[node] > 0), necks[0])

    # Of nodes in one place, the last carries the rotations of all. The chest must be kept, as it carries the arms.
    spine = [node for node, below in pairwise(spine) if tree.length[below] > 0] + spine[-1:]
    usual = {"spine1": 0.3, "spine2": 0.55, "spine3": 0.7}
    kept = min(len(spine), 3)
    choices = [
        dict(zip(names, (*lower, spine[-1]), strict=True))
        for lower in combinations(spine[:-1], max(kept - 1, 0))
        for names in combinations(usual, kept)
        if spine
    ]
    heights = {node: height(node) for node in spine}
    return trunk | min(
        choices, key=lambda way: sum((heights[way[name]] - usual[name]) ** 2 for name in way), default={}
    )
