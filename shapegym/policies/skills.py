"""A skill embedding: a decoder from a latent to actions, and an encoder from a reference motion to latents."""

import os
from pathlib import Path

import numpy as np

from avatar.files import EXPORTED
from shapegym.policies.network import Network
from shapegym.sim.state import State
from shapegym.tasks.observation import conditioning_vector, observe_body
from shapegym.tasks.reference import Reference

HOLD = 5  # control steps for which a latent is held
DECODER_FILE, ENCODER_FILE = "decoder.onnx", "encoder.onnx"
SHIPPED_SKILLS = EXPORTED / "skills"


def decoder_blocks(state: State) -> dict[str, np.ndarray]:
    return observe_body(state) | {"shape": conditioning_vector(state.body)}


def follower_blocks(state: State, reference: Reference, frames: np.ndarray) -> dict[str, np.ndarray]:
    return decoder_blocks(state) | reference.observe(state, frames)


def skills_folder(skills: str | os.PathLike[str], holding: str = DECODER_FILE) -> Path:
    """The folder of a shipped embedding's name, or of a run of `shapegym skills train`."""
    shipped = sorted(path.parent.name for path in SHIPPED_SKILLS.glob(f"*/{DECODER_FILE}"))
    folder = SHIPPED_SKILLS / skills if skills in shipped else Path(skills).expanduser()
    if not (folder / holding).is_file():
        raise FileNotFoundError(
            f"There are no skills at {folder}: give {' or '.join(shipped)}, or a folder that holds {holding}"
        )
    return folder


class Skills:
    """Latents lie in [-1, 1]. Zero carries on with the likeliest movement; a deviation of 1/3 is typical."""

    def __init__(self, skills: str | os.PathLike[str], threads: int | None = None) -> None:
        self.folder = skills_folder(skills)
        self.name = self.folder.name if self.folder.parent == SHIPPED_SKILLS else str(self.folder.resolve())
        self._decoder = Network(self.folder / DECODER_FILE, "skill decoder", threads)
        self._encoder: Network | None = None
        self.contract = self._decoder.contract
        self.fingerprint: str = self.contract["fingerprint"]
        self.method: str = self.contract["training"]["recipe"]["method"]
        self.latent_size = self._decoder.input_widths["latent"]

    @classmethod
    def of(cls, skills: "str | os.PathLike[str] | Skills") -> "Skills":
        return skills if isinstance(skills, Skills) else cls(skills)

    def decode(self, state: State, latents: np.ndarray) -> np.ndarray:
        """Actions (N, 28) for one control step."""
        observation = _seen_by(self._decoder, decoder_blocks(state))
        return self._decoder.run(observation=observation, latent=latents.astype(np.float32))

    def encode(self, state: State, reference: Reference, frames: np.ndarray) -> np.ndarray:
        """The latents (N, size) that take bodies in `state` along `reference`, from `frames` (N,) on."""
        self._encoder = self._encoder or Network(self.folder / ENCODER_FILE, "skill encoder")
        if self._encoder.contract.get("fingerprint") != self.fingerprint:
            raise ValueError(f"The encoder in {self.folder} was not trained with the decoder that was loaded from it")
        return self._encoder.run(observation=_seen_by(self._encoder, follower_blocks(state, reference, frames)))


def _seen_by(network: Network, blocks: dict[str, np.ndarray]) -> np.ndarray:
    return np.concatenate([blocks[name] for name in network.contract["observation_layout"]], axis=1, dtype=np.float32)
