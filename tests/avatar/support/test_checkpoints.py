import json

import pytest
import torch
from safetensors.torch import save_file

from avatar.support.checkpoints import load_checkpoint, read_record, save_checkpoint
from avatar.support.soap import Soap


def test_a_checkpoint_restores_the_optimiser_exactly(tmp_path):
    def parts():
        layer = torch.nn.Linear(5, 3)
        return {"layer": layer, "optimizer": Soap(layer.parameters(), lr=0.1, refresh=2)}

    def descend(layer, optimizer):
        for scale in range(3):
            optimizer.zero_grad()
            (layer(torch.eye(5) * scale) - 1).square().sum().backward()
            optimizer.step()

    original, restored = parts(), parts()
    descend(**original)
    save_checkpoint(tmp_path / "c", original, {"note": 7})
    assert load_checkpoint(tmp_path / "c", restored)["note"] == 7
    descend(**original)
    descend(**restored)
    torch.testing.assert_close(original["layer"].weight, restored["layer"].weight)


@pytest.mark.parametrize("weight, dtype", [("nan", torch.float32), ("inf", torch.float32), ("1e5", torch.float16)])
def test_good_weights_are_not_replaced_by_ones_that_are_not_finite_as_stored(weight, dtype, tmp_path):
    path, layer = tmp_path / "weights", torch.nn.Linear(2, 2)
    save_checkpoint(path, {"layer": layer}, {}, dtype)
    good = path.read_bytes()
    layer.weight.data[0, 1] = float(weight)
    with pytest.raises(ValueError, match=r"diverged \(layer/weight is not finite"):
        save_checkpoint(path, {"layer": layer}, {}, dtype)
    assert path.read_bytes() == good and list(tmp_path.iterdir()) == [path]


def test_missing_pickled_foreign_and_newer_checkpoints_are_refused(tmp_path):
    torch.save({}, tmp_path / "pickled")
    save_file({}, tmp_path / "foreign")
    save_file({}, tmp_path / "newer", {"shapegym": json.dumps({"format_version": 99})})
    for name, message in [("pickled", "not a readable"), ("foreign", "not a readable"), ("newer", "format 99")]:
        with pytest.raises(ValueError, match=message):
            read_record(tmp_path / name)
    with pytest.raises(FileNotFoundError, match="no checkpoint"):
        read_record(tmp_path / "missing")
