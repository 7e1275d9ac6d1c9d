import numpy as np
import pytest


def test_a_shape_has_the_measurements_that_were_asked_for(model):
    shape = model.shape_from_measurements(height=1.85, weight=95, leg_length=0.95, arm_length=0.55)
    surface, joints = model.mesh(shape), model.joints(shape)
    assert surface.extents[1] == pytest.approx(1.85, abs=0.005)
    assert 1000 * surface.volume == pytest.approx(95, abs=0.6)
    assert joints[1, 1] - surface.bounds[0, 1] == pytest.approx(0.95, abs=0.003)
    assert joints[20, 0] - joints[16, 0] == pytest.approx(0.55, abs=0.002)


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ({"height": 175}, r"height must be between 1\.2 and 2\.3 m, not 175"),
        ({"weight": np.nan}, "weight must be finite"),
        ({"height": 1.3, "leg_length": 1.3}, "knows no body .*; raise the height or lower the leg length$"),
        ({"height": 1.9, "weight": 25}, "raise the weight to 44 kg or lower the height"),
        ({"height": 1.2, "weight": 150}, "lower the weight to 115 kg or raise the height"),
        ({"leg_length": 1.0, "weight": 30}, r"no body is 1\.\d+ m tall and weighs 30 kg"),
    ],
)
def test_impossible_measurements_are_refused(model, wanted, message):
    with pytest.raises(ValueError, match=message):
        model.shape_from_measurements(**wanted)


def test_a_shape_is_recovered_from_its_surface_and_joints(model, bent_pose):
    shape = model.sample_shape(7)
    found = model.shape_from_surface(model.mesh(shape, spacing=0.008).vertices + 1, model.joints(shape) + 1)
    posed = model.mesh(shape, bent_pose, spacing=0.008)
    assert np.abs(model.sdf(posed.vertices, found, bent_pose)).mean() < 5e-4
