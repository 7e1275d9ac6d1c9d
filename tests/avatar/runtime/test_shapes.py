import numpy as np
import pytest
from scipy.spatial import ConvexHull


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
        ({"chest": 0.7, "waist": 1.3}, "knows no body .*; raise the chest or lower the waist$"),
        ({"height": 1.9, "inseam": 0.55}, "lower the height or raise the inseam$"),
        ({"hips": 96}, r"hips must be between 0\.6 and 1\.8 m, not 96"),
        ({"leg_length": 1.0, "weight": 30}, r"no body is 1\.\d+ m tall and weighs 30 kg"),
    ],
)
def test_impossible_measurements_are_refused(model, wanted, message):
    with pytest.raises(ValueError, match=message):
        model.shape_from_measurements(**wanted)


def test_a_refusal_does_not_depend_on_where_the_search_starts(model):
    like = model.shape_from_measurements(waist=0.62, hips=1.12)
    for start in (like, 2 * like):
        with pytest.raises(ValueError, match="raise the waist or lower the hips"):
            model.shape_from_measurements(waist=0.55, hips=1.35, like=start)


def test_girths_that_were_asked_for_are_found_on_the_fields_own_mesh(model):
    wanted = {"chest": 1.05, "waist": 0.9, "hips": 1.02, "thigh": 0.6, "upper_arm": 0.33, "neck": 0.39, "inseam": 0.82}
    shape = model.shape_from_measurements(height=1.78, **wanted)
    assert {name: getattr(model.measure(shape), name) for name in wanted} == pytest.approx(wanted, rel=0.001)
    surface, joints = model.mesh(shape, spacing=0.008), model.joints(shape)

    def girth(through, axis, chosen=lambda _: slice(None)):
        points = surface.section(np.eye(3)[axis], through).vertices
        return ConvexHull(np.delete(points[chosen(points)], axis, axis=1)).area

    seat = surface.vertices[np.where(surface.vertices[:, 1] < 0.1, surface.vertices[:, 2], 0).argmin()]
    below_crotch = [0, surface.bounds[0, 1] + 0.82 - 0.02, 0]
    assert girth(joints[[3, 6]].mean(axis=0), 1) == pytest.approx(0.9, abs=0.01)
    assert girth(seat, 1) == pytest.approx(1.02, abs=0.01)
    assert girth(joints[[16, 18]].mean(axis=0), 0) == pytest.approx(0.33, abs=0.01)
    assert girth(below_crotch, 1, lambda points: points[:, 0] > 0) == pytest.approx(0.6, abs=0.015)


def test_a_shape_is_recovered_from_its_surface_and_joints(model, bent_pose):
    shape = model.sample_shape(7)
    found = model.shape_from_surface(model.mesh(shape, spacing=0.008).vertices + 1, model.joints(shape) + 1)
    posed = model.mesh(shape, bent_pose, spacing=0.008)
    assert np.abs(model.sdf(posed.vertices, found, bent_pose)).mean() < 5e-4
