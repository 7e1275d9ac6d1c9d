"""Run an exported policy in plain MuJoCo, without shapegym: everything here follows docs/export.md.

shapegym export reach reach.onnx
shapegym export 1.5,0.75 body.xml
python drive_exported.py reach.onnx body.xml 0.6 -0.5 1.4
"""

import json
import sys
from pathlib import Path

import mujoco
import numpy as np
import onnxruntime

EXTREMITIES = ("head", "left_hand", "right_hand", "left_foot", "right_foot")


def observe(model, data, goal, layout):
    pelvis = data.body("pelvis")
    rotation = pelvis.xmat.reshape(3, 3)  # `vector @ rotation` is in the pelvis's frame
    extremities = np.array([data.body(name).xpos for name in EXTREMITIES])
    to_goal, from_hand = goal - pelvis.xpos, goal - data.body("right_hand").xpos
    distance = np.linalg.norm(to_goal[:2])
    blocks = {
        "pelvis_height": pelvis.xpos[2],
        "up": rotation[2],
        "pelvis_velocity": data.qvel[:3] @ rotation,
        "pelvis_angular_velocity": data.qvel[3:6],
        "com_position": (pelvis.subtree_com - pelvis.xpos) @ rotation,
        "com_velocity": data.sensor("com_velocity").data @ rotation,
        "joint_angles": data.qpos[7:],
        "joint_speeds": data.qvel[6:],
        "extremity_positions": (extremities - pelvis.xpos) @ rotation,
        "extremity_heights": extremities[:, 2],
        "foot_contacts": [data.sensor(f"{side}_foot_on_floor").data[0] > 0 for side in ("left", "right")],
        "joint_targets": data.ctrl,
        "goal_direction": to_goal * (1, 1, 0) / max(distance, 1.0) @ rotation,
        "goal_distance": min(distance, 3.0),
        "goal_position": to_goal @ rotation,
        "goal_from_hand": from_hand / (np.linalg.norm(from_hand) + 0.15) @ rotation,
        "goal_above_hand": from_hand[2],
        "shape": model.numeric("shape").data,
    }
    return np.concatenate([np.ravel(blocks[name]) for name in layout], dtype=np.float32)


def load(file):
    session = onnxruntime.InferenceSession(file)
    return session, json.loads(session.get_modelmeta().custom_metadata_map["shapegym"])


def drive(policy_file, model, data, goal, seconds):
    """Yield after each control step."""
    policy, contract = load(policy_file)
    skills = contract["skills"]
    if skills:
        decoder, decoder_contract = load(Path(policy_file).with_suffix(".decoder.onnx"))
    substeps = round(1 / (contract["control_hz"] * model.opt.timestep))
    mujoco.mj_forward(model, data)
    for step in range(round(seconds * contract["control_hz"])):
        if not skills or step % skills["hold_steps"] == 0:
            observation = observe(model, data, goal, contract["observation_layout"])
            (decision,) = policy.run(None, {"observation": observation[None]})
        action = decision[0]
        if skills:
            observation = observe(model, data, goal, decoder_contract["observation_layout"])
            action = decoder.run(None, {"observation": observation[None], "latent": decision})[0][0].clip(-1, 1)
        data.ctrl = contract["target_offset"] + np.array(contract["target_scale"]) * action
        mujoco.mj_step(model, data, substeps)
        mujoco.mj_forward(model, data)  # mj_step leaves link positions and sensors a substep behind
        yield


if __name__ == "__main__":
    policy_file, body_file, *goal = sys.argv[1:]
    goal = np.array(goal, dtype=float)
    model = mujoco.MjModel.from_xml_path(body_file)
    data = mujoco.MjData(model)
    mujoco.mj_resetDataKeyframe(model, data, model.key("standing").id)
    for _ in drive(policy_file, model, data, goal, seconds=10):
        pass
    print(f"right hand to goal: {np.linalg.norm(goal - data.body('right_hand').xpos):.3f} m")
    print(f"pelvis to goal, horizontally: {np.linalg.norm(goal[:2] - data.qpos[:2]):.3f} m")
