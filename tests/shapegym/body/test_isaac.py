"""The Isaac flavour keeps to what the importers read, and MuJoCo finds it the same body."""

import xml.etree.ElementTree as ET

import mujoco
import numpy as np
import pytest

from shapegym import BodyShape
from shapegym.body.anatomy import JOINT_NAMES, LINKS, STANDING_POSE
from shapegym.body.isaac import isaac_mjcf
from shapegym.body.model import build_body
from shapegym.cli import main

SHAPES = [BodyShape(), BodyShape(0.5, 1.5), BodyShape(2, 0.5), BodyShape(1.2, 1, 1.3, 0.8, -0.2, 0.15)]


def test_the_command_writes_one_body_of_primitives_with_positive_axes_and_inertias(tmp_path):
    main(["export", "corners", str(tmp_path), "--flavour", "isaac"])
    assert len(list(tmp_path.iterdir())) == 4
    for path in tmp_path.iterdir():
        root = ET.parse(path).getroot()
        assert [part.tag for part in root] == ["compiler", "worldbody", "actuator"]
        assert [part.tag for part in root.find("worldbody")] == ["body"]
        assert tuple(body.get("name") for body in root.iter("body") if body.find("inertial") is not None) == LINKS
        assert {geom.get("type") for geom in root.iter("geom")} == {"sphere", "capsule", "box"}
        for tag in ("joint", "position"):
            assert tuple(part.get("name") for part in root.iter(tag)) == JOINT_NAMES
        for joint in root.iter("joint"):
            assert sorted(joint.get("axis").split()) == ["0", "0", "1"]
        for body in root.iter("body"):
            assert len({joint.get("axis") for joint in body.findall("joint")}) == len(body.findall("joint"))


def test_a_policy_has_no_isaac_flavour(tmp_path):
    with pytest.raises(SystemExit, match="flavour"):
        main(["export", "reach", str(tmp_path / "reach.onnx"), "--flavour", "isaac"])


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_it_falls_and_flails_as_the_simulated_body_does(shape):
    ours = build_body(shape, "implicitfast").model
    floor = '<worldbody><geom type="plane" size="0 0 1"/>'
    theirs = mujoco.MjModel.from_xml_string(isaac_mjcf(shape).replace("<worldbody>", floor))
    # The solver and the softness of contacts and limits are the simulator's to choose.
    theirs.opt = ours.opt
    for name in ("geom_condim", "geom_solimp", "jnt_solimp"):
        setattr(theirs, name, getattr(ours, name))
    assert (theirs.actuator_biasprm[:, 1:3] < 0).all()  # or the importer makes no drive
    theirs.dof_damping[6:], theirs.actuator_biasprm[:, 2] = -theirs.actuator_biasprm[:, 2], 0  # outside the limit
    first, second, random = mujoco.MjData(ours), mujoco.MjData(theirs), np.random.default_rng(0)
    first.qpos = second.qpos = ours.key_qpos[0]
    touched = set()
    for step in range(360):
        if step % 40 == 0:
            first.ctrl = STANDING_POSE + random.normal(0, 0.7, 28)
        second.ctrl = first.ctrl
        mujoco.mj_step(ours, first)
        mujoco.mj_step(theirs, second)
        touched.update(first.contact.geom.ravel())
    assert len(touched) > 5
    np.testing.assert_allclose(second.qpos, first.qpos, atol=1e-6)
    np.testing.assert_allclose(second.xpos, first.xpos, atol=1e-6)
