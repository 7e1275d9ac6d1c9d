"""Time tracking through each interface, in processor time. It needs `avatar motions download`."""

import os
import tempfile
import time
from collections import Counter

import gymnasium as gym
import numpy as np

import avatar
import shapegym
from avatar.motion.samples import sample_motions
from shapegym.motions.clips import resolve_clips


def timed(job):
    began = time.process_time()
    job()
    return time.process_time() - began


def vector_rates(count, steps):
    """Each shipped policy acts in its own task. The two take turns, so that a change in load reaches both."""
    sides, seconds = {}, Counter()
    for name in ("track", "location/direct"):
        policy = shapegym.load_policy(name)
        envs = gym.make_vec(policy.env_id, count, shapes="corners", threads=1, **policy.env_options)
        for seed in range(max(2, 120 // count)):  # the references are then in memory, as they soon are in training
            sides[name] = policy, envs, envs.reset(seed=seed * count)[0]
    for _ in range(steps):
        for name, (policy, envs, observation) in sides.items():
            actions, began = policy(observation), time.process_time()
            sides[name] = policy, envs, envs.step(actions)[0]
            seconds[name] += time.process_time() - began
    track, location = (count * steps / seconds[name] for name in sides)
    print(f"vector env of {count}: {track:,.0f} steps/s, {track / location:.0%} of Location's {location:,.0f}")


def main():
    for count, steps in ((1, 1000), (140, 200), (1400, 30)):
        vector_rates(count, steps)
    dance = avatar.read_motion("dance")
    rows = np.abs(np.arange(70 * 30) % (2 * len(dance) - 2) - len(dance) + 1)  # back and forth
    long = avatar.Motion(dance.poses[rows], dance.translations[rows], 30, dance.rest_joints)
    with tempfile.TemporaryDirectory() as os.environ["SHAPEGYM_CACHE"]:
        for state in ("empty", "warm"):
            for motion in (dance, long):
                seconds = timed(lambda motion=motion: shapegym.imitate(motion, skills=None))
                print(f"imitate, {motion.duration:.0f} s of motion, {state} cache: {seconds:.2f} s")
            seconds = timed(lambda: [clip.retargeted(shapegym.BodyShape()) for clip in resolve_clips("test")])
            print(f"the test split onto one body, {state} cache: {seconds:.2f} s")
        samples = [avatar.read_motion(name) for name in sample_motions()]
        shapegym.imitate(samples, skills=None)  # fills the cache
        seconds = timed(lambda: [shapegym.imitate(motion, skills=None) for motion in samples])
        print(f"imitate, {len(samples)} clips in a loop: {seconds:.2f} s")
        for motions in (samples, 10 * samples):
            seconds = timed(lambda motions=motions: shapegym.imitate(motions, skills=None))
            print(f"imitate, {len(motions)} clips as a list: {seconds:.2f} s")


if __name__ == "__main__":
    main()
