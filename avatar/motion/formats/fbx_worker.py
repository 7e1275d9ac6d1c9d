"""Runs ufbx on one file, in a process of its own: `fbx_worker.py FILE [ANIMATION'S INDEX]`.

It prints a line of JSON and then an array of doubles. It imports nothing of ours, so that it starts at once.
"""

import ctypes
import json
import os
import sys
from array import array
from contextlib import suppress
from pathlib import Path
from typing import Any

import ufbx


def _takes(scene: Any) -> list[tuple[str, bool, float]]:
    """Each animation's name, whether it has keys for the skeleton, and the most that any of them changes."""
    nodes = [node for node in scene.nodes if node.bone] or scene.nodes
    bones, takes = {node.element_id for node in nodes}, []
    for stack in scene.anim_stacks:
        driven = [each for layer in stack.layers for each in layer.anim_props if each.element.element_id in bones]
        curves = [curve for each in driven for curve in each.anim_value.curves if curve and len(curve.keyframes)]
        takes.append((stack.name, bool(curves), max((each.max_value - each.min_value for each in curves), default=0)))
    return takes


def _animation(scene: Any, index: int, numbers: array) -> dict[str, Any]:
    """Keys go into `numbers`, each as its time and then its value. Quaternions are xyzw, and matrices by column."""
    stack, settings, channels = scene.anim_stacks[index], scene.settings, []
    # Baking folds layers, curves, pivots, pre-rotations and rotation orders into linear keys, as glTF has them.
    baked = ufbx.bake_anim(scene, stack.anim, resample_rate=min(max(settings.frames_per_second, 24), 240))
    for node in baked.nodes:
        for name in ("translation", "rotation", "scale"):
            keys = getattr(node, f"{name}_keys")
            if name != "rotation" and getattr(node, f"constant_{name}") and len(keys):
                keys = [keys[0]]
            for key in keys:
                numbers.append(key.time)
                numbers.extend(key.value)
            channels.append((node.typed_id, name, len(keys)))
    poses = [bone for pose in scene.poses if pose.is_bind_pose for bone in pose.bone_poses]
    binds = {bone.bone_node.typed_id: bone.bone_to_world[:3] for bone in poses}
    binds |= {each.bone_node.typed_id: each.bind_to_world[:3] for each in scene.skin_clusters if each.bone_node}
    return {
        "nodes": [_node(node) for node in scene.nodes],
        "channels": channels,
        "binds": list(binds.items()),
        "up": int(settings.axes.up),
        "unit": settings.unit_meters,
        "fps": settings.frames_per_second,
        "span": (stack.time_begin, stack.time_end),
    }


def _node(node: Any) -> dict[str, Any]:
    local = node.local_transform
    turns = [node.props.find_prop(name) for name in ("PreRotation", "PostRotation")]
    return {
        "name": "scene" if node.is_root else node.name,
        "parent": node.parent.typed_id if node.parent else -1,
        "depth": node.node_depth,
        "prop": bool(node.mesh or node.camera or node.light) and not node.bone,
        "translation": local.translation,
        "rotation": local.rotation,
        "scale": local.scale,
        "pre_and_post": [(0, 0, 0) if turn is None else turn.value_vec4[:3] for turn in turns],
    }


def _pin(scene: Any) -> None:
    """ufbx 0.0.5 loses a reference to an element each time that it hands one out again, and then uses freed memory."""
    for element in scene.elements:
        ctypes.c_ssize_t.from_address(id(element)).value += 1 << 28  # its reference count


def main(file: str, index: str | None = None) -> None:
    with suppress(ImportError, ValueError, OSError):  # not every system can limit a process
        import resource

        size = Path(file).stat().st_size
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, ((1 << 30) + 100 * size,) * 2)
    numbers = array("d")
    try:
        scene = ufbx.load_memory(
            Path(file).read_bytes(),
            file_format=ufbx.FileFormat.FBX,
            ignore_geometry=True,
            ignore_embedded=True,
            inherit_mode_handling=ufbx.InheritModeHandling.COMPENSATE,
            pivot_handling=ufbx.PivotHandling.ADJUST_TO_PIVOT,
            scale_helper_name="scale",
        )
        _pin(scene)
        result = {"takes": _takes(scene)} if index is None else _animation(scene, int(index), numbers)
    except Exception as error:  # ufbx's errors share no other base class
        result = {"error": str(error) or type(error).__name__}
    sys.stdout.buffer.write(json.dumps(result).encode() + b"\n" + numbers.tobytes())
    sys.stdout.buffer.flush()
    os._exit(0)  # ufbx 0.0.5 can crash while it frees a scene


if __name__ == "__main__":
    main(*sys.argv[1:])
