"""Run by a Python that has Blender's bpy: plays each GLB in the folder given, and exports each BVH as FBX and GLB."""

import json
import sys
from pathlib import Path

import bpy


def start(fps):
    bpy.ops.wm.read_factory_settings(use_empty=True)
    bpy.context.scene.render.fps = fps


def play(path):
    """Write the place of each bone in each frame, in glTF's axes."""
    start(30)
    bpy.ops.import_scene.gltf(filepath=str(path))
    (rig,) = (each for each in bpy.data.objects if each.type == "ARMATURE")
    places = {bone.name: [] for bone in rig.pose.bones}
    for frame in range(round(rig.animation_data.action.frame_range[1]) + 1):
        bpy.context.scene.frame_set(frame)
        for bone in rig.pose.bones:
            x, y, z = rig.matrix_world @ bone.head
            places[bone.name].append((x, z, -y))
    path.with_suffix(".json").write_text(json.dumps(places))


def export(path):
    """Write the bare skeleton, and then the skeleton with a skin, as people export them."""
    start(30)
    bpy.ops.import_anim.bvh(filepath=str(path), update_scene_fps=True, update_scene_duration=True)
    rig, scene = bpy.context.object, bpy.context.scene
    scene.frame_end = round(rig.animation_data.action.frame_range[1])
    bpy.ops.export_scene.fbx(filepath=f"{path.with_suffix('')}-opening.fbx")
    scene.frame_set(scene.frame_end // 2)  # an FBX file's nodes are saved in the current pose
    bpy.ops.export_scene.gltf(filepath=f"{path.with_suffix('')}-bare.glb")
    bpy.ops.export_scene.fbx(filepath=f"{path.with_suffix('')}-bare.fbx")
    bpy.ops.mesh.primitive_cube_add()
    skin = bpy.context.object
    skin.parent, skin.modifiers.new("rig", "ARMATURE").object = rig, rig
    for bone in rig.data.bones:
        skin.vertex_groups.new(name=bone.name).add([0], 1, "ADD")
    bpy.ops.export_scene.gltf(filepath=f"{path.with_suffix('')}-skinned.glb")
    bpy.ops.export_scene.fbx(
        filepath=f"{path.with_suffix('')}-skinned.fbx", bake_anim_simplify_factor=0
    )  # keep every key


folder = Path(sys.argv[-1])
for file in sorted(folder.glob("*.glb")):
    play(file)
for file in sorted(folder.glob("*.bvh")):
    export(file)
