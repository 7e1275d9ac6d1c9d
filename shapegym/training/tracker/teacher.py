"""The tracker of the universal skills, as the teacher of a new tracker's first samples."""

import numpy as np
import torch
from torch import Tensor

from avatar.support.checkpoints import load_checkpoint
from shapegym.body.anatomy import SATURATION
from shapegym.policies.skills import UNIVERSAL, follower_blocks
from shapegym.training.folder import WEIGHTS_FILE
from shapegym.training.skills.recipe import SkillRecipe
from shapegym.training.skills.tracker import TrackerLearner
from shapegym.training.tracker.collector import Collector
from shapegym.training.tracker.networks import Actor


class Teacher:
    def __init__(self) -> None:
        learner = TrackerLearner(SkillRecipe(), torch.device("cpu"))
        load_checkpoint(UNIVERSAL / WEIGHTS_FILE, {"tracker": learner})
        self._tracker = learner.agent

    @torch.no_grad()
    def correction(self, collector: Collector, actor: Actor) -> Tensor:
        """What `actor` would have to give now to act as the teacher does."""
        state = collector.episodes.sim.state()
        blocks = follower_blocks(state, *collector.task.reference(state))
        observation = np.hstack([*blocks.values(), np.zeros((len(state.qpos), 1))], dtype=np.float32)  # with no lift
        target = self._tracker(torch.from_numpy(observation)).numpy()
        target = target.clip(state.angles - 2.5 * SATURATION, state.angles + 2.5 * SATURATION)
        return (torch.from_numpy(target).float() - actor.feedforward(collector.observation)) / actor.saturation
