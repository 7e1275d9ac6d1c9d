"""An embedding as two ONNX files."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shapegym.body.anatomy import CONTROL_HZ
from shapegym.policies.skills import DECODER_FILE, ENCODER_FILE, HOLD
from shapegym.training.export import write_network
from shapegym.training.skills.embedding import Embedding


def export_embedding(embedding: Embedding, folder: Path, record: Mapping[str, Any]) -> None:
    decoder, encoder = embedding.decoder, embedding.encoder
    weights = b"".join(value.cpu().numpy().tobytes() for value in decoder.state_dict().values())
    contract = {
        # Policies name the decoder they were trained over by this.
        "fingerprint": hashlib.sha256(weights).hexdigest()[:16],
        "control_hz": CONTROL_HZ,
        "hold_steps": HOLD,
        "on_sphere": decoder.on_sphere,
        **{key: record[key] for key in ("trained_shapes", "trained_clips") if key in record},
        "training": {key: record[key] for key in ("recipe", "samples", "seconds")},
    }
    inputs = {"observation": sum(decoder.layout.values()), "latent": record["recipe"]["latent_size"]}
    own = {"kind": "skill decoder", "observation_layout": decoder.layout}
    write_network(decoder, inputs, "action", folder / DECODER_FILE, contract | own)
    inputs = {"observation": sum(encoder.layout.values())}
    own = {"kind": "skill encoder", "observation_layout": encoder.layout}
    write_network(encoder, inputs, "latent", folder / ENCODER_FILE, contract | own)
