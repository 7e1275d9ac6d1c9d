"""`shapegym play --web`: a live character in a browser, with controls for its task, body, goal and motions."""

from collections.abc import Sequence
from functools import partial
from math import pi
from random import randrange
from typing import Any

import numpy as np

from avatar.gltf.character import Character
from avatar.viewer.figure import Figure
from avatar.viewer.stage import LOOPBACK, PORT, Stage, setting
from shapegym.body.anatomy import CONTROL_HZ
from shapegym.body.avatars import sample_avatars
from shapegym.body.shape import ARM_SCALES, LEG_SCALES, BodyShape
from shapegym.envs.policy import SHIPPED, Policy, shipped_policies, shipped_policy
from shapegym.envs.registry import resolve_id, task_of
from shapegym.motions.clips import Clip
from shapegym.playback.goal import GoalControls
from shapegym.playback.live import Live
from shapegym.playback.looks import Look, skinned, solids
from shapegym.playback.web_motions import MotionControls
from shapegym.playback.web_scenery import ArrowNodes, SceneryNodes
from shapegym.playback.web_steering import SteeringControls
from shapegym.sim.dynamics import Dynamics
from shapegym.tasks.steer import Steer
from shapegym.tasks.track import Track

_PUSHES = {"Ahead": 0.0, "Back": pi, "Left": pi / 2, "Right": -pi / 2}
_DONE = 2 * CONTROL_HZ  # steps at the goal before "Keep going" sets another
_LEAD = 0.5  # seconds by which the view would trail a body that travels


def _label(policy: Policy) -> str:
    """As a command takes it."""
    path = policy.path
    return f"{path.parent.name}/{path.stem}" if path.parent.parent == SHIPPED else str(path)


class Playground:
    """The controls and the scene around `live`, which `policy` drives. The shipped policies are offered beside it.

    `tracker` performs the samples and `clips`, and begins with the first of those.
    """

    def __init__(
        self,
        stage: Stage,
        live: Live,
        policy: Policy,
        character: Character | None = None,
        tracker: Policy | None = None,
        clips: Sequence[Clip] = (),
    ) -> None:
        self._stage, self._live, self._character = stage, live, character
        self._first = self._wanted = live.shape
        self._menu: dict[str, dict[str, Policy | str]] = {}  # by task id, then by name
        for task, _, name in (each.partition("/") for each in shipped_policies()):
            if task_of(task) is Track:  # it has buttons of its own
                continue
            if resolve_id(task) not in self._menu:  # the best comes first
                self._menu[resolve_id(task)] = {shipped_policy(task).path.stem: task}
            self._menu[resolve_id(task)].setdefault(name, f"{task}/{name}")
        name = policy.path.stem if policy.path.parent.parent == SHIPPED else str(policy.path)
        self._menu.setdefault(live.task_id, {})[name] = policy
        gui, camera = stage.gui, stage.server.initial_camera
        camera.position, camera.look_at, camera.fov = (4.8, 3.3, 2.6), (0, 0, 0.85), np.radians(48)
        self._task = gui.add_dropdown("Task", list(self._menu), initial_value=live.task_id)
        self._policy = gui.add_dropdown("Policy", list(self._menu[live.task_id]), initial_value=name)
        self._running = gui.add_checkbox("Run", True)
        self._going = gui.add_checkbox("Keep going", True, hint="Let the task set new goals, falls and commands")
        stage.on(self._going.on_update, lambda _: live.let_go() if self._going.value else None)
        stage.on(gui.add_button("Restart").on_click, lambda _: live.restart())
        with gui.add_folder("Body"):
            self._legs, self._arms = (
                gui.add_slider(label, min(scales[0], value), max(scales[-1], value), 0.05, round(value, 2))
                for label, scales, value in (
                    ("Legs", LEG_SCALES, live.shape.legs),
                    ("Arms", ARM_SCALES, live.shape.arms),
                )
            )
            self._solids = gui.add_checkbox("Solids", False, hint="Show what the physics collides, not the skin")
            stage.on(gui.add_button_group("Choose", ("A person", "Reset")).on_click, self._choose_body)
        self._scenery, self._arrows = SceneryNodes(stage), ArrowNodes(stage)
        take_over = partial(setattr, self._going, "value", False)
        self._goal, self._steering = GoalControls(stage, live, take_over), SteeringControls(stage, live, take_over)
        self._motions = MotionControls(stage, live, tracker or shipped_policy("track"), clips)
        with gui.add_folder("Push"):
            speed = gui.add_slider("Speed (m/s)", 0.25, 6.0, 0.25, 2.5, hint="What the push gives the whole body")
            buttons = gui.add_button_group("Direction", tuple(_PUSHES))
            stage.on(buttons.on_click, lambda event: live.push(_PUSHES[event.target.value], setting(speed)))
        stage.on(self._task.on_update, self._choose_task)
        stage.on(self._policy.on_update, self._choose_policy)
        stage.on(self._legs.on_update, self._scale_body)
        stage.on(self._arms.on_update, self._scale_body)
        stage.on(self._solids.on_update, lambda _: self._order(self._wanted))
        self._dress(skinned(live.shape, character))

    def advance(self) -> None:
        """Simulate and show the next control step."""
        live, steers = self._live, isinstance(self._live.episodes.task, Steer)
        self._motions.update()
        if self._running.value:
            live.step()
        if self._running.value and self._going.value and live.held >= _DONE and not steers:
            live.restart() if live.goal is None else live.new_goal()
        elif self._running.value and self._going.value and live.is_stuck:
            live.restart()
        self._figure.pose(*self._look.bones(live.state))
        self._scenery.show(live.scenery)
        reached, pelvis = live.held > 0 and not live.recovering, live.state.qpos[0, :3]
        ground = live.ground_under(pelvis)
        self._arrows.show(live.arrows, np.append(pelvis[:2], ground), reached)
        remarks = self._goal.update(reached), self._steering.update()
        if live.performance or steers:
            self._stage.follow(pelvis + _LEAD * self._running.value * live.state.com_velocity[0], ground=ground)
        elif not self._goal.dragging:
            subject = pelvis if live.goal is None else pelvis + ((live.goal - pelvis) / 2).clip(-1.0, 1.0)
            self._stage.follow(subject, ground=ground)
        coming = self._motions.preparing and f"Preparing {self._motions.preparing}."
        self._stage.report(" ".join(filter(None, (self._status(reached, steers), *remarks, coming))))

    def _status(self, reached: bool, steers: bool) -> str:
        """What the character is doing, which network makes it, and on what body."""
        live = self._live
        if live.performance:
            doing, what = "Performing", f"{live.performance.clip.name}, {live.performance.progress},"
        elif live.recovering:
            doing, what = "Getting up", live.in_charge.env_id
        else:
            doing, what = "Steering" if steers else "At the goal" if reached else "On its way", live.task_id
        body = f"{live.shape}, {live.state.body.mass[0]:.0f} kg"
        return f"{doing if self._running.value else 'Paused'}: {what} by {_label(live.in_charge)}, on {body}."

    def _choose_task(self, _: Any) -> None:
        self._policy.options = tuple(self._menu[self._task.value])
        self._choose_policy(None)

    def _choose_policy(self, _: Any) -> None:
        policy = self._menu[self._task.value][self._policy.value]
        self._live.switch(shipped_policy(policy) if isinstance(policy, str) else policy, self._task.value)

    def _scale_body(self, _: Any) -> None:
        self._order(BodyShape(setting(self._legs), setting(self._arms), **self._wanted.variations))

    def _choose_body(self, event: Any) -> None:
        shape = self._first if event.target.value == "Reset" else sample_avatars(1, randrange(1000))[0]
        self._legs.value, self._arms.value = round(shape.legs, 2), round(shape.arms, 2)
        self._order(shape)

    def _order(self, shape: BodyShape) -> None:
        self._wanted = shape
        look = partial(solids, shape) if self._solids.value else partial(skinned, shape, self._character)
        self._stage.prepare(look, self._dress)

    def _dress(self, look: Look) -> None:
        if look.shape != self._live.shape:
            self._live.reshape(look.shape)
        self._look, self._figure = look, Figure(self._stage.scene, "/world/body", look.skin)


def serve(
    policy: Policy,
    shape: BodyShape,
    character: Character | None = None,
    *,
    task: str | None = None,
    seed: int = 0,
    dynamics: Dynamics | None = None,
    tracker: Policy | None = None,
    clips: Sequence[Clip] = (),
    host: str = LOOPBACK,
    port: int = PORT,
) -> None:
    """Run the viewer until Ctrl-C."""
    live = Live(policy, shape, task, seed, dynamics)
    stage = Stage("shapegym", "+z", host, port)
    stage.run(Playground(stage, live, policy, character, tracker, clips).advance)
