import os
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT / "benchmarks"))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def ros():
    missing = [name for name in ("rclpy", "tf2_msgs", "map_msgs") if not find_spec(name)]
    if missing:
        reason = (
            f"needs {', '.join(missing)}, which `make ros` installs on x86-64 Linux with "
            "Python 3.10 to 3.13, g++ and the Python headers"
        )
        (pytest.fail if os.environ.get("REQUIRE_ALL") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def warm(ros):
    """Compiles the kernels here, so that no node's start has to."""
    from amodal_recon.live.warming import warm_fitter, warm_mapper

    warm_mapper()
    warm_fitter()


@pytest.fixture
def rig(warm, tmp_path, monkeypatch):
    from rig import Rig

    monkeypatch.setenv("ROS_PYTHON_CHECK_FIELDS", "1")
    with Rig(tmp_path) as started:
        yield started


@pytest.fixture(scope="session")
def data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the real recordings in ../shared/data")
    return folder


@pytest.fixture(scope="session")
def with_moge():
    if not find_spec("moge"):
        pytest.skip("needs MoGe's classes, which `make test` installs")
