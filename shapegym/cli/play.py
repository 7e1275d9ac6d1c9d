"""`shapegym play`"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, cycle, islice, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro

import avatar
from avatar.motion.formats import is_motion_file
from avatar.motion.samples import sample_motions
from avatar.support.files import check_output
from shapegym.body.avatars import read_avatar
from shapegym.body.selection import parse_shapes
from shapegym.body.shape import LIMITS, BodyShape
from shapegym.cli.arguments import DynamicsOptions
from shapegym.envs.policy import Policy, load_policy, shipped_policy
from shapegym.envs.registry import BUILT_IN, task_of
from shapegym.evaluation.imitation import TRACKER
from shapegym.motions.clips import Clip, resolve_clips
from shapegym.playback.show import ANIMATIONS, SUFFIXES, Framing, Scene, save, show_window
from shapegym.playback.take import Take, posed, record, simulated
from shapegym.policies.skills import Skills
from shapegym.render.opengl import has_screen
from shapegym.render.scene import MOST_FIGURES
from shapegym.tasks.track import Track

if TYPE_CHECKING:
    from avatar.gltf.character import Character


@dataclass(frozen=True)
class Play:
    """Show a policy, or a motion file retargeted to each body. In the window, drag to orbit and scroll to zoom."""

    source: tyro.conf.Positional[str]
    """A shipped policy such as reach, an ONNX file, a run folder, or a motion (walk.bvh, hero.glb#run)."""
    output: Annotated[Path | None, tyro.conf.arg(aliases=["-o"])] = None
    """Instead of a window: a video (.mp4, .gif), a film strip (.png), a skinned .glb, or a motion (.bvh, .npz)."""
    legs: float = 1.0
    """The leg scale of the one body shown."""
    arms: float = 1.0
    """Its arm scale."""
    torso: float = 1.0
    """The scale of its trunk's length."""
    girth: float = 1.0
    """The scale of its thickness."""
    arm_asymmetry: float = 0.0
    """How much larger its left arm is than its right: 0.1 is a tenth."""
    leg_asymmetry: float = 0.0
    """The same for its legs."""
    shapes: tuple[str, ...] = ()
    """Instead, bodies to show side by side: such as 1.5,0.75 (LEGS,ARMS) or 1,1,girth=1.3, splits and avatars."""
    avatar: Path | None = None
    """Instead, a person's body in their skin: the file of `avatar fit`, the folder of `avatar finetune`, or a .npy."""
    character: Path | None = None
    """Your own rigged .glb, to wear as the skin. Unless you choose a body, it gets one with its own limb lengths."""
    joints: tuple[str, ...] = ()
    """The character's bones that are matched wrongly, each as ours=theirs, such as left_knee=Bone.012."""
    skin: tyro.conf.DisallowNone[bool | None] = None
    """Draw a skin in place of the mannequin. By default only avatars have one."""
    task: str | None = None
    """The policy's own by default. Name a task of yours as my_module:MyTask-v0."""
    physics: bool = False
    """Simulate a motion with the shipped tracker, instead of posing the body."""
    skills: str | None = None
    """Or simulate it through this embedding, such as universal."""
    motions: tuple[str, ...] = ()
    """What a tracker, such as track or one that you fine-tuned, performs in turn: files, folders or samples."""
    seed: int = 0
    episode: int = 0
    """The first episode, numbered as in `shapegym evaluate`."""
    episodes: int | None = None
    """How many to show: one in a file, and no end of them in a window, by default."""
    web: bool = False
    """Play in a browser, with controls for the task, the body, the goal and motions."""
    host: str = "127.0.0.1"
    """With --web. By default only this computer can connect."""
    port: int = 8080
    dynamics: tyro.conf.OmitArgPrefixes[DynamicsOptions] = field(default_factory=DynamicsOptions)
    framing: tyro.conf.OmitArgPrefixes[Framing] = field(default_factory=Framing)


def _shapes(command: Play, character: "Character | None") -> tuple[BodyShape, ...]:
    single = BodyShape(**{name: getattr(command, name) for name in LIMITS})
    flags = " and ".join(f"--{name.replace('_', '-')}" for name in single.keywords)
    choices = {flags: single != BodyShape(), "--shapes": command.shapes, "--avatar": command.avatar}
    if len(given := [name for name, value in choices.items() if value]) > 1:
        raise ValueError(f"Give either {given[0]} or {given[1]}, not both")
    if command.avatar is not None:
        return (read_avatar(command.avatar),)
    if character is not None and not command.shapes and single == BodyShape():
        from shapegym.body.skin import character_shape

        return (character_shape(character),)
    shapes = parse_shapes(command.shapes) if command.shapes else (single,)
    if len(shapes) > MOST_FIGURES:
        raise ValueError(f"At most {MOST_FIGURES} bodies can be shown, not {len(shapes)}")
    return shapes


def _character(command: Play) -> "Character | None":
    if command.character is None:
        if command.joints:
            raise ValueError("--joints names the bones of a --character")
        return None
    if command.skin is False:
        raise ValueError("Give either --character or --no-skin, not both")
    from avatar.cli.motions import parse_joint_map

    return avatar.read_character(command.character, parse_joint_map(command.joints))


def _performances(
    command: Play, clips: Sequence[Clip], shapes: Sequence[BodyShape], follower: Policy | Skills
) -> Iterator[Scene]:
    for clip in clips:
        takes = simulated(clip, shapes, follower, command.dynamics.chosen())
        print(*(f"{clip.name} on {take.shape}: {take.outcome}" for take in takes), sep="\n")
        yield takes


def _episodes(command: Play, policy: Policy, shapes: Sequence[BodyShape]) -> Iterator[Scene]:
    dynamics = command.dynamics.chosen()
    for episode in count(command.episode):
        takes = record(policy, shapes, command.task, seed=command.seed, episode=episode, dynamics=dynamics)
        print(f"Episode {episode}: {sum(take.outcome == 'succeeded' for take in takes)} of {len(takes)} succeeded")
        yield takes


def _scenes(command: Play, policy: Policy | None, shapes: Sequence[BodyShape]) -> tuple[Iterator[Scene], int]:
    """Scenes without end, and how many of them a file holds by default."""
    if policy is None and not (command.physics or command.skills):
        if command.dynamics.chosen().changes():
            raise ValueError("A motion is posed without physics, so dynamics would change nothing: add --physics")
        return repeat(posed(avatar.read_motion(command.source), shapes)), 1
    if policy is None:
        follower = Skills(command.skills) if command.skills else load_policy(TRACKER)
        return cycle(_performances(command, resolve_clips(command.source), shapes, follower)), 1
    if issubclass(task_of(command.task or policy.env_id), Track):
        clips = resolve_clips(command.motions or None)
        return cycle(_performances(command, clips, shapes, policy)), len(clips)
    if command.motions:
        raise ValueError(f"--motions is for a tracker, but this policy is for {policy.env_id}")
    return _episodes(command, policy, shapes), 1


def _serve(command: Play, policy: Policy | None, shape: BodyShape, character: "Character | None") -> None:
    from shapegym.playback.web import serve

    if command.skills:
        raise ValueError("--web performs motions with the tracker: leave out --skills")
    clips = resolve_clips(command.motions or command.source) if command.motions or policy is None else ()
    task, tracker = command.task, None
    if policy is None or issubclass(task_of(task or policy.env_id), Track):
        policy, task, tracker = shipped_policy("location"), None, policy  # it walks between performances
    options = {"task": task, "seed": command.seed, "dynamics": command.dynamics.chosen(), "tracker": tracker}
    serve(policy, shape, character, clips=clips, host=command.host, port=command.port, **options)  # type: ignore[arg-type]


def play(command: Play) -> None:
    if command.episodes is not None and command.episodes < 1:
        raise ValueError(f"episodes must be at least 1, not {command.episodes}")
    source = Path(command.source)
    sample = command.source in sample_motions() and command.source not in BUILT_IN
    is_motion = (sample or is_motion_file(source)) and not source.is_dir()
    policy = None if is_motion else load_policy(command.source)
    if policy and command.skills:
        raise ValueError("--skills is for motion files; a policy names its own skills")
    if command.motions and not policy:
        raise ValueError("--motions is for a tracker; to simulate one motion, give --physics")
    suffix = command.output and command.output.suffix.lower()
    if command.output:
        check_output(command.output, SUFFIXES, [source, command.character, *map(Path, command.motions)])
    character = _character(command)
    shapes = _shapes(command, character)
    if command.web:
        if command.output or len(shapes) > 1:
            raise ValueError("--web plays on one body, and writes no file")
        _serve(command, policy, shapes[0], character)
        return

    def dressed(take: Take) -> Take:
        wanted = take.shape.physique is not None if command.skin is None else command.skin
        return take.dressed(character, len(shapes)) if character or (wanted and suffix not in ANIMATIONS) else take

    bare, in_a_file = _scenes(command, policy, shapes)
    scenes = ([dressed(take) for take in scene] for scene in bare)
    if command.output:
        save(list(islice(scenes, command.episodes or in_a_file)), command.output, command.framing)
        print(f"Wrote {command.output}")
    elif has_screen():
        show_window(islice(scenes, command.episodes), command.framing)
    else:
        raise ValueError("There is no screen for a window: write a file with --output play.mp4")


def main(args: Sequence[str], prog: str) -> None:
    play(tyro.cli(Play, args=args, prog=prog))
