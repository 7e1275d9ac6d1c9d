"""A skill embedding: a decoder from a latent to actions, and an encoder from a reference motion to latents."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from avatar.support.files import EXPORTED
from shapegym.files import ambiguous
from shapegym.policies.network import Network
from shapegym.sim.state import State
from shapegym.tasks.observation import conditioning_vector, observe_body
from shapegym.tasks.reference import Reference
from shapegym.tasks.track import Track

HOLD = 5  # control steps for which a latent is held
DECODER_FILE, ENCODER_FILE = "decoder.onnx", "encoder.onnx"
SHIPPED_SKILLS = EXPORTED / "skills"
UNIVERSAL = SHIPPED_SKILLS / "universal"


def decoder_blocks(state: State) -> dict[str, np.ndarray]:
    return observe_body(state) | {"shape": conditioning_vector(state.body)}


def follower_blocks(state: State, reference: Reference, frames: np.ndarray) -> dict[str, np.ndarray]:
    return decoder_blocks(state) | reference.observe(state, frames)


def skills_folder(skills: str | os.PathLike[str], holding: str = DECODER_FILE) -> Path:
    """The folder of a shipped embedding's name, or of a run of `shapegym skills train`."""
    shipped = sorted(path.parent.name for path in SHIPPED_SKILLS.glob(f"*/{DECODER_FILE}"))
    if skills in shipped and Path(skills).exists():
        raise ambiguous(str(skills), "a shipped embedding", str(SHIPPED_SKILLS / skills))
    folder = SHIPPED_SKILLS / skills if skills in shipped else Path(skills).expanduser()
    if not (folder / holding).is_file():
        raise FileNotFoundError(
            f"There are no skills at {folder}: give {' or '.join(shipped)}, or a folder that holds {holding}"
        )
    return folder


def decoder_beside(policy: Path) -> Path:
    """Where an exported policy's decoder goes."""
    return policy.with_suffix(f".{DECODER_FILE}")


class Skills:
    """Latents lie in [-1, 1]. Zero carries on with the likeliest movement; a deviation of 1/3 is typical."""

    def __init__(self, skills: str | os.PathLike[str], threads: int | None = None) -> None:
        """`skills` is a shipped name, a run's folder, or the decoder's file that `shapegym export` wrote."""
        is_file = Path(skills).suffix == ".onnx" and Path(skills).is_file()
        source = Path(skills) if is_file else skills_folder(skills)
        self.decoder_path = source if is_file else source / DECODER_FILE
        self.folder = self.decoder_path.parent
        self.name = source.name if source.parent == SHIPPED_SKILLS else str(source.resolve())
        self._decoder = Network(self.decoder_path, "skill decoder", threads)
        self._encoder: Network | None = None
        self.contract = self._decoder.contract
        self.fingerprint: str = self.contract["fingerprint"]
        self.method: str = self.contract["training"]["recipe"]["method"]
        self.latent_size = self._decoder.input_widths["latent"]

    @classmethod
    def of(cls, skills: "str | os.PathLike[str] | Skills") -> "Skills":
        return skills if isinstance(skills, Skills) else cls(skills)

    @classmethod
    def of_policy(cls, policy: Path, entry: Mapping[str, Any], threads: int | None = None) -> "Skills":
        """The embedding with the fingerprint in the `skills` entry of the contract of the file `policy`.

        The two may have moved together, so each ending of its recorded path is tried in each folder above the policy.
        """
        recorded = Path(entry["name"])
        endings = [Path(*recorded.parts[start:]) for start in range(len(recorded.parts), 0, -1)]
        folders = [above / ending for above in policy.resolve().parents for ending in endings]
        places = [SHIPPED_SKILLS / recorded, decoder_beside(policy), *folders]  # an absolute path stays as it is
        files = {place: place if place.suffix == ".onnx" else place / DECODER_FILE for place in places}
        present = [place for place, file in files.items() if os.access(file, os.R_OK)]
        for place in present:
            if (skills := cls(place, threads)).fingerprint == entry["fingerprint"]:
                return skills
        if present:
            raise ValueError(f"The skills in {present[0]} have changed since {policy} was trained over them")
        raise FileNotFoundError(
            f"{policy} was trained over the skills in {recorded}, which are gone: copy their {DECODER_FILE} to"
            f" {decoder_beside(policy)}"
        )

    def decode(self, state: State, latents: np.ndarray, body: dict[str, np.ndarray] | None = None) -> np.ndarray:
        """Actions (N, 28) for one control step. `body` is what is sensed in place of `observe_body(state)`."""
        observation = _seen_by(self._decoder, decoder_blocks(state) | (body or {}))
        return self._decoder.run(observation=observation, latent=latents.astype(np.float32))

    def encode(self, state: State, task: Track) -> np.ndarray:
        """The latents (N, size) that take bodies in `state` on along their clips."""
        self._encoder = self._encoder or Network(self.folder / ENCODER_FILE, "skill encoder")
        if self._encoder.contract.get("fingerprint") != self.fingerprint:
            raise ValueError(f"The encoder in {self.folder} was not trained with the decoder that was loaded from it")
        if self.method == "general":
            blocks = decoder_blocks(state) | task.observe(state)
        else:
            blocks = follower_blocks(state, *task.reference(state))
        return self._encoder.run(observation=_seen_by(self._encoder, blocks))


def _seen_by(network: Network, blocks: dict[str, np.ndarray]) -> np.ndarray:
    return np.concatenate([blocks[name] for name in network.contract["observation_layout"]], axis=1, dtype=np.float32)
