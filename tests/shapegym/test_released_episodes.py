"""The released tasks give the episodes that the release's own code, from git, gives on this machine."""

import subprocess

import pytest


def test_seeded_episodes_are_bit_identical(root, python):
    if subprocess.run(["git", "cat-file", "-e", "86ce2d4"], cwd=root, capture_output=True).returncode:
        pytest.skip("this copy lacks the release's history")
    assert python(root / "scripts/compare_with_release.py", "episodes").count("identical") == 3
