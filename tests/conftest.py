import os
import tarfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data_folder():
    """The folder of public test data (mocap.tar.xz, mocap.tsv, meshes/) that SHAPEGYM_TEST_DATA names."""
    folder = os.environ.get("SHAPEGYM_TEST_DATA")
    if not folder:
        pytest.skip("SHAPEGYM_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def mocap_folder(data_folder, tmp_path_factory):
    """The unpacked motion capture: a folder that holds skills/, poses/ and foreign/."""
    folder = tmp_path_factory.mktemp("mocap")
    with tarfile.open(data_folder / "mocap.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return next(folder.glob("**/skills")).parent
