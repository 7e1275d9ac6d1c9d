"""What a task declares of its blocks decides how they mirror."""

import numpy as np
import pytest

from shapegym import LINKS, mirror
from shapegym.tasks.getup import GetUp
from shapegym.training.mirror import of_task


def image(values, mirrors=None):
    """The mirror image of named blocks, in a symmetric task that declares `mirrors`."""
    task = type("Declaring", (GetUp,), {"mirrors": mirrors})
    order, signs = of_task(task, {name: len(block) for name, block in values.items()})
    return (np.concatenate(list(values.values()))[order] * signs).tolist()


def test_symmetric_alone_means_vectors_and_unchanged_numbers_whatever_their_names():
    blocks = {"wanted_foot_contacts": [1, 2], "goal_angular_velocity": [3, 4, 5], "latent": [6, 7, 8, 9]}
    assert image(blocks) == [1, 2, 3, -4, 5, 6, 7, 8, 9]


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        (mirror.SCALAR, [1, 2, 3, 4, 5, 6]),
        (mirror.NEGATED, [-1, -2, -3, -4, -5, -6]),
        (mirror.VECTOR, [1, -2, 3, 4, -5, 6]),
        (mirror.ANGULAR, [-1, 2, -3, -4, 5, -6]),
        (mirror.pair(), [2, 1, 4, 3, 6, 5]),
        (mirror.pair(mirror.VECTOR), [4, -5, 6, 1, -2, 3]),
        (mirror.permuted([2, 1, 0]), [3, 2, 1, 6, 5, 4]),
        (mirror.per_link([LINKS.index(link) for link in ("head", "left_hand", "right_hand")]), [1, 3, 2, 4, 6, 5]),
        (mirror.Mirror([0, 1], [1, -1]), [1, -2, 3, -4, 5, -6]),
    ],
)
def test_a_declared_mirror_repeats_to_fill_its_block(declared, expected):
    assert image({"up": [7, 8, 9], "own": [1, 2, 3, 4, 5, 6]}, {"own": declared}) == [7, -8, 9, *expected]


@pytest.mark.parametrize(
    ("mirrors", "message"),
    [
        ({"onw": mirror.VECTOR}, "a Mirror for the block 'own'"),
        ({"own": "vector"}, "a Mirror for the block 'own'"),
        ({"own": mirror.pair()}, "for 2 numbers, but the block has 3"),
        ({"own": mirror.permuted([1, 2, 0])}, "in pairs"),
        ({"own": mirror.permuted([0, 1, 5])}, "in pairs"),
        ({"own": mirror.Mirror([1, 0, 2], [1, -1, 1])}, "in pairs"),
    ],
)
def test_a_wrong_declaration_is_named(mirrors, message):
    with pytest.raises(ValueError, match=message):
        image({"own": [1, 2, 3]}, mirrors)


def test_a_link_without_its_opposite_has_no_mirror():
    with pytest.raises(ValueError, match="right_hand"):
        mirror.per_link([LINKS.index("left_hand")])
