import numpy as np
import pytest
from PIL import Image

from avatar import read_motion
from avatar.cli import main


def test_info_prints_what_was_inferred(write_rig, capsys):
    main(["motions", "info", str(write_rig("daz", z_up=True)), "--joints", "neck=neckUpper"])
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"up axis +Z", "unit 0.01 m", "left_knee lShin", "neck neckUpper"} <= set(lines)


def test_convert_trims_resamples_and_mirrors_but_never_overwrites_its_input(write_rig, tmp_path):
    source, output = write_rig("xsens"), tmp_path / "out.npz"
    main(["motions", "convert", str(source), "-o", str(output), "--start", "0.5", "--fps", "60", "--mirror"])
    np.testing.assert_allclose(read_motion(output).poses, read_motion(source).trim(0.5).resample(60).mirror().poses)
    with pytest.raises(SystemExit, match="also an input"):
        main(["motions", "convert", str(source), "-o", str(source)])


def test_sheet_draws_a_folder_and_says_what_it_left_out(write_rig, tmp_path, capsys):
    write_rig("xsens")
    (tmp_path / "bad.bvh").write_text("")
    main(["motions", "sheet", str(tmp_path), "-o", str(tmp_path / "sheet.png")])
    assert "bad.bvh: the file is empty" in capsys.readouterr().out
    red, _, blue = np.moveaxis(np.asarray(Image.open(tmp_path / "sheet.png"), dtype=int), -1, 0)
    assert (red > blue + 100).sum() > 100 and (blue > red + 100).sum() > 100
