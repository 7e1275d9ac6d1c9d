"""Finding the arms and legs of a skeleton, their joints, and which side each is on."""

from collections.abc import Mapping, Sequence
from itertools import combinations, takewhile

import numpy as np

from avatar.motion.inference.tree import Tree

SIDES = ("left", "right")
LIMB_JOINTS = {"leg": ("hip", "knee", "ankle"), "arm": ("shoulder", "elbow", "wrist")}


def _named_side(tree: Tree, nodes: Sequence[int], others: Sequence[int]) -> int:
    """Positive if `nodes` are named as the left counterparts of `others`, negative if as the right, else 0."""
    votes = 0
    for node, other in zip(nodes, others, strict=False):
        a, b = tree.nodes[node].name.lower(), tree.nodes[other].name.lower()
        a, b = a.replace("left", "l").replace("right", "r"), b.replace("left", "l").replace("right", "r")
        differences = [x + y for x, y in zip(a, b, strict=False) if x != y]
        votes += (differences == ["lr"]) - (differences == ["rl"])
    return votes


def _fit_limb(tree: Tree, chain: list[int], other: list[int], kind: str) -> tuple[float, tuple[int, ...]]:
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
    # Relative to the upper bone: what lies beyond the limb, the gap to the other limb, and the lower bone's spread.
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


def _fit_pair(tree: Tree, pair: tuple[list[int], list[int]], kind: str) -> list[tuple[float, tuple[int, ...]]]:
    """Fit both limbs. A prop makes one chain too long, so the better fit stands for both where their bones agree."""
    fits = [_fit_limb(tree, *pair, kind), _fit_limb(tree, pair[1], pair[0], kind)]
    better = int(fits[1][0] < fits[0][0])
    (cost, joints), own, other = fits[better], pair[better], pair[1 - better]
    places = [own.index(node) for node in joints]
    if places and places[-1] < len(other):
        lengths = [[tree.length[node] for node in chain[1 : places[-1] + 1]] for chain in pair]
        if np.allclose(lengths[0], lengths[1], rtol=0.2):
            fits[1 - better] = cost, tuple(other[place] for place in places)
    return fits


def _limb_pairs(tree: Tree) -> list[tuple[list[int], list[int]]]:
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


def find_limbs(tree: Tree) -> dict[str, int]:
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


def _assign_sides(tree: Tree, limbs: dict[str, list[tuple[int, ...]]]) -> dict[str, int]:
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
    if (named or handedness(tree, labelled() | find_ends(tree, labelled()))) < 0:
        limbs = {kind: pair[::-1] for kind, pair in limbs.items()}
    return labelled()


def handedness(tree: Tree, found: Mapping[str, int]) -> float:
    """About 1 if knees bend backwards and toes point forwards with the left side where `found` has it, else -1."""
    left, evidence = tree.direction(found["right_hip"], found["left_hip"]), 0.0
    for side in SIDES:
        hip, knee, ankle = (found[f"{side}_{joint}"] for joint in LIMB_JOINTS["leg"])
        foot = tree.direction(ankle, found.get(f"{side}_foot", ankle))
        evidence += np.vecdot(np.cross(tree.direction(hip, knee) + foot, tree.direction(knee, ankle)), left).mean() / 2
    return evidence


def last_in_place(tree: Tree, found: Mapping[str, int]) -> dict[str, int]:
    """The limbs' joints, each as the last of the limb's nodes in its place, which carries all their rotations."""
    joints = {}
    for side in SIDES:
        for kind, names in LIMB_JOINTS.items():
            upper, middle, last = (found[f"{side}_{name}"] for name in names)
            thumbs = set()
            if kind == "arm":
                last = next(node for node in reversed(tree.ancestry(last)) if tree.length[node])
                thumbs = _thumbs(tree, middle, last)
            way = tree.ancestry(last)[:-1] + tree.chain(last, avoid=thumbs)
            for name, node in zip(names, (upper, middle, last), strict=True):
                below = takewhile(
                    lambda other: tree.nodes[other].name and not tree.length[other], way[way.index(node) + 1 :]
                )
                joints[f"{side}_{name}"] = [node, *below][-1]
    return joints


def _thumbs(tree: Tree, elbow: int, wrist: int) -> set[int]:
    """The hand's branches that are named as thumbs, or else that stand square to one that follows the forearm."""
    if named := {child for child in tree.children[wrist] if tree.hinted(child, "thumb")}:
        return named
    forearm = tree.direction(elbow, wrist)
    along = {
        child: np.vecdot(forearm, tree.direction(wrist, tree.chain(child)[-1])).mean() for child in tree.children[wrist]
    }
    return {child for child in along if along[child] < 0.5 and max(along.values()) > 0.9}


def find_ends(tree: Tree, found: Mapping[str, int]) -> dict[str, int]:
    """The balls of the feet and the knuckles: the nodes nearest to their usual distance beyond ankle and wrist."""
    ends = {}
    for side in SIDES:
        for end, middle, last in (("foot", "knee", "ankle"), ("hand", "elbow", "wrist")):
            node = found[f"{side}_{last}"]
            usual = 0.35 * tree.distance(found[f"{side}_{middle}"], node)
            thumbs = _thumbs(tree, found[f"{side}_{middle}"], node) if end == "hand" else ()
            beyond = [
                other for other in tree.chain(node, 3.5 * usual, thumbs) if tree.distance(node, other) > 0.1 * usual
            ]
            if beyond:
                misses = [abs(np.log(tree.distance(node, other) / usual)) for other in beyond]
                ends[f"{side}_{end}"] = beyond[int(np.argmin(np.add(misses, 0.3 * np.arange(len(beyond)))))]
    return ends
