from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import trimesh

from avatar.motion.formats import motion_files
from avatar.skeleton import MIRROR
from avatar.training.bodies.correctives import volume_correctives
from avatar.training.distances import exact
from avatar.training.losses import exact_samples
from avatar.training.poses import split_clips


def test_anny_bodies_are_closed_symmetric_t_posed_people(bodies):
    surface, joints = bodies.posed(0, np.zeros((24, 3))), bodies.joints
    assert surface.is_volume
    assert surface.euler_number == 2
    np.testing.assert_allclose(joints, joints[:, MIRROR] * [-1, 1, 1], atol=1e-3)
    np.testing.assert_allclose(joints[:, 22, 1:], joints[:, 16, 1:], atol=1e-5)
    np.testing.assert_allclose(joints[:, 7, 0], joints[:, 1, 0], atol=1e-5)
    heights = np.ptp(bodies.vertices[..., 1], axis=1)
    assert 1.25 < heights.min() < heights.max() - 0.25 < 2.1


def test_correctives_give_back_the_volume_that_skinning_takes(bodies, bent_pose):
    body = replace(bodies, vertices=bodies.vertices[:1], joints=bodies.joints[:1])
    corrected, rest = replace(body, correctives=volume_correctives(body)), body.posed(0, 0 * bent_pose).volume
    assert body.posed(0, bent_pose).volume < 0.975 * rest
    assert corrected.posed(0, bent_pose).volume == pytest.approx(rest, rel=0.015)


def test_the_body_space_gives_back_its_bodies(bodies, sampler, bent_pose):
    posed = sampler.pose(sampler.joints[3:4], sampler.codes[3:4], torch.tensor(bent_pose[None]))
    np.testing.assert_allclose(posed.vertices[0], bodies.posed_vertices(3, bent_pose), atol=1e-4)


def test_surface_samples_follow_the_supplements_table(sampler):
    posed = sampler.draw(1)
    samples = sampler.on_surface(posed, 4000)
    shares = 100 * np.bincount(samples.weights[:, 0].argmax(dim=0), minlength=24) / 4000
    groups = {(0, 3, 6, 9, 13, 14): 15, (1, 2, 4, 5): 10, (7, 8, 10, 11): 20, (20, 21, 22, 23): 30, (12,): 5, (15,): 10}
    for parts, share in groups.items():
        assert shares[list(parts)].sum() == pytest.approx(share, abs=1.5)
    assert exact.search(posed.vertices, sampler.faces, samples.points)[0].max() < 1e-6


def test_exact_samples_distrust_only_where_the_body_passes_through_itself(sampler):
    pose = torch.zeros(2, 24, 3)
    pose[1, 16, 2] = -2.0  # the left arm swung into the trunk
    torch.manual_seed(0)
    samples = exact_samples(sampler, sampler.pose(sampler.joints[:2], sampler.codes[:2], pose), 768)
    distrusted = (~samples.trusted).float().mean(dim=1)
    assert distrusted[0] < 0.02 < distrusted[1]
    assert 0.2 < (samples.distances[0] < 0).float().mean() < 0.5


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_search_is_exact_on_two_overlapping_boxes(device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    centres = np.array([[0, 0, 0], [0.6, 0.1, 0.2]])
    mesh = trimesh.util.concatenate(
        [trimesh.creation.box().subdivide().subdivide().apply_translation(c) for c in centres]
    )
    points = np.random.default_rng(0).uniform(-1, 1.5, (2000, 3))
    beyond = np.abs(points[:, None] - centres) - 0.5
    signed = np.linalg.norm(beyond.clip(0), axis=2) + beyond.max(axis=2).clip(max=0)
    vertices, queries = (torch.tensor(x[None], dtype=torch.float32, device=device) for x in (mesh.vertices, points))
    distances, faces, windings = (
        x[0].cpu() for x in exact.search(vertices, torch.tensor(mesh.faces, device=device), queries)
    )
    np.testing.assert_allclose(distances, np.abs(signed).min(axis=1), atol=1e-5)
    np.testing.assert_array_equal(faces >= len(mesh.faces) // 2, np.abs(signed).argmin(axis=1))
    np.testing.assert_array_equal(windings, (signed < 0).sum(axis=1))


def test_one_sequence_of_each_subject_is_withheld(amass_folder):
    training, test = split_clips(motion_files(amass_folder), by_subject=True)
    assert (len(training), sorted(clip.parent.name for clip in test)) == (4, ["50002", "50004"])


def test_adding_clips_moves_none_between_the_splits():
    clips = [Path(f"{number}.bvh") for number in range(200)]
    few, many = split_clips(clips[:100])[1], split_clips(clips)[1]
    assert few == many[: len(few)]
    assert 15 < len(many) < 35
    with pytest.raises(ValueError, match="too few"):
        split_clips(clips[:1])
