"""The mirrors of networks' inputs and outputs, put together from what their blocks declare.

A lopsided body's mirror image is the body with its sides swapped. The two have the same conditioning vector, so a
symmetric network is right for it too, and learns both at once.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from shapegym.body.mirror import HINGES, SCALAR, VECTOR, Mirror, permuted
from shapegym.tasks.observation import BODY_MIRRORS
from shapegym.tasks.task import Task

ACTION = HINGES


def unchanged(width: int) -> Mirror:
    return Mirror(np.arange(width), np.ones(width))


def swapped_halves(width: int) -> Mirror:
    """The mirror of a symmetric network's hidden units, and of a skill latent."""
    return Mirror(np.roll(np.arange(width), width // 2), np.ones(width))


def joined(blocks: Sequence[Mirror]) -> Mirror:
    """The mirror of the blocks' values laid end to end."""
    starts = np.cumsum([0, *(len(block.order) for block in blocks[:-1])])
    order = np.concatenate([start + block.order for start, block in zip(starts, blocks, strict=True)])
    return Mirror(order, np.concatenate([block.signs for block in blocks]))


def of_layout(layout: Mapping[str, int], declared: Mapping[str, Mirror]) -> Mirror:
    """The mirror of an observation whose blocks have the widths `layout`."""
    return joined([_filling(name, width, declared.get(name)) for name, width in layout.items()])


def of_task(task: Task | type[Task], layout: Mapping[str, int]) -> Mirror:
    """The mirror of a symmetric task's whole observation, the body's own blocks included."""
    promised = {name: VECTOR if width == 3 else SCALAR for name, width in layout.items()}
    return of_layout(layout, {**(promised if task.mirrors is None else task.mirrors), **BODY_MIRRORS})


def _filling(name: str, width: int, declared: Mirror | None) -> Mirror:
    if not isinstance(declared, Mirror):
        raise ValueError(f"mirrors must hold a Mirror for the block {name!r}, such as mirror.VECTOR, not {declared!r}")
    order, signs = map(np.asarray, declared)
    own = np.arange(order.size)
    is_permutation = order.dtype.kind in "iu" and signs.shape == own.shape and np.array_equal(np.sort(order), own)
    undoes_itself = is_permutation and (order[order] == own).all() and (signs[order] == signs).all()
    if not (undoes_itself and (np.abs(signs) == 1).all()):
        raise ValueError(f"The mirror of {name!r} must swap numbers in pairs, with signs of 1 or -1 that agree in each")
    if not order.size or width % order.size:
        raise ValueError(f"The mirror of {name!r} is for {order.size} numbers, but the block has {width}")
    return permuted(np.arange(width // order.size), Mirror(order, signs))
