"""A run folder: the prepared data and the three networks' checkpoints."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from avatar.support.files import check_writable
from avatar.training.dataset import Source, load_training_set, prepare

Stage = Literal["data", "vjointer", "pose-prior", "sdf"]
#: Each network's name, in the model and in the run folder, and the default length of a round.
_NETWORKS = {"vjointer": ("vjointer", 60_000), "pose-prior": ("pose_prior", 30_000), "sdf": ("sdf", 100_000)}


@dataclass(frozen=True)
class Training:
    """How to train."""

    stages: tuple[Stage, ...] = ("data", "vjointer", "pose-prior", "sdf")
    """What to do. Data that is already prepared is kept, and a network with a checkpoint continues from it."""
    seconds: float = 600.0
    """The most time that each network gets."""
    steps: int | None = None
    """The most steps that each network gets. By default 60,000, 30,000 and 100,000."""
    losses: Literal["exact", "paper"] = "exact"
    """Supervise the field with exact distances, or with LatentHuman's losses alone."""
    batch: int | None = None
    """Posed bodies in each of the field's steps, in each process. By default 128 on a GPU and 8 on a CPU."""
    rate: float = 0.002
    """The field's highest learning rate."""
    width: int = 128
    """Units in each layer of a new field."""
    precision: Literal["float32", "float16", "bfloat16"] | None = None
    """Of the field's wide layers under exact losses. By default float16 on a GPU; bfloat16 suits recent CPUs."""
    start_from: Path | None = None
    """An exported avatar to start from, where the run has no checkpoint yet."""
    data: Path | None = None
    """The folder of the prepared data, to share it between runs. By default the run's own."""
    device: str | None = None
    """A torch device. By default a GPU if there is one."""
    cuda_graph: bool = True
    """Replay each step on a GPU as one CUDA graph, unless there are several processes."""
    seed: int = 0

    def check(self) -> None:
        for name in ("seconds", "steps", "batch", "rate"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise ValueError(f"--{name} must be positive, not {value}")
        if self.width < 4 or self.width % 4:
            raise ValueError(f"--width must be a positive multiple of 4, not {self.width}")


def train(run: Path, source: Source, training: Training) -> None:
    """Carry out `training.stages` in the folder `run`."""
    import torch

    from avatar.support import distributed

    training.check()
    check_writable(run / "sdf.safetensors")
    data = training.data or run
    with distributed.joined(cuda=training.device == "cuda" if training.device else torch.cuda.is_available()):
        if "data" in training.stages and distributed.rank() == 0:
            if not (data / "train.npz").exists():
                prepare(source, data)
            elif source != Source():
                print(f"keeping the data already in {data}; use another folder to prepare it anew")
        for stage in training.stages:
            if stage != "data":
                distributed.total(0)  # waits for the files that the first process is writing
                _train_network(stage, run, data, training, distributed.size())


def _train_network(stage: Stage, run: Path, data: Path, training: Training, processes: int) -> None:
    import torch

    from avatar.networks.model import read_exported, restore
    from avatar.training.initial import initial_field
    from avatar.training.loop import Round, read_network
    from avatar.training.sampling import Sampler
    from avatar.training.train_autoencoder import initial_autoencoder, train_pose_prior, train_vjointer
    from avatar.training.train_field import train_field

    try:
        device = torch.empty(0, device=training.device or ("cuda" if torch.cuda.is_available() else "cpu")).device
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"--device {training.device} cannot be used: {error}") from None
    name, steps = _NETWORKS[stage]
    checkpoint = run / f"{name}.safetensors"
    state, history = read_network(checkpoint) if checkpoint.exists() else ({}, [])
    if not state and training.start_from is not None:
        states, histories = read_exported(training.start_from)
        state, history = states[name], histories[name]
    torch.manual_seed(1000 * training.seed + len(history))  # each round sees new samples
    sampler = Sampler(*load_training_set(data)).to(device)
    batch = training.batch or (128 if device.type == "cuda" else 8)
    precision = training.precision or ("float16" if device.type == "cuda" else "float32")
    settings = (
        {"losses": training.losses, "precision": precision, "batch": batch, "rate": training.rate}
        if stage == "sdf"
        else {}
    )
    settings |= {
        "bodies": len(sampler.joints),
        "poses": len(sampler.poses),
        "correctives": bool(sampler.correctives.numel()),
        "seed": training.seed,
    }
    settings |= {"processes": processes} if processes > 1 else {}
    graph = training.cuda_graph and processes == 1
    plan = Round(checkpoint, history, settings, training.steps or steps, training.seconds, graph)

    network = restore(name, state).to(device) if state else None
    if stage == "sdf":
        train_field(
            network or initial_field(sampler, training.width),
            sampler,
            plan,
            training.losses,
            batch,
            training.rate,
            getattr(torch, precision),
        )
    elif stage == "vjointer":
        train_vjointer(network or initial_autoencoder(sampler.joints, noise=0.001), sampler, plan)
    else:
        train_pose_prior(network or initial_autoencoder(sampler.poses, noise=0.05), sampler, plan)
