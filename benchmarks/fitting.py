"""`fit`, through the shared scorer and on clouds of growing size."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from amodal_recon.api import FitSettings, fit
from amodal_recon.recordings.point_files import read_points
from bare import POINTS_A_QUERY

FIT = f"{sys.executable} -m amodal_recon.cli fit {{cloud}} -o {{mesh}}"
BARE = f"{sys.executable} {Path(__file__).with_name('bare.py')}"
OPTIONS = ("--objective neural-pull", "--objective wdro", "--learned-weights")


def _score(shared: Path, name: str, run: str | None, *words: str) -> dict:
    """With nothing to run, of the scorer's own baseline."""
    call = [sys.executable, shared / "scoring/surface.py", shared / "data" / name, *words]
    call += ["--run", run] if run else []
    *shapes, mean = map(json.loads, subprocess.check_output(call).splitlines())
    worst = [score["cd1"] for shape in shapes for score in shape.values()]
    return mean | ({"worst cd1": max(worst)} if worst else {})


def objects(shared: Path) -> dict:
    return {noise: _score(shared, "objects", FIT, "--noise", noise) for noise in ("0.005", "0.025")}


def objectives(shared: Path) -> dict:
    """Two at a time, on a thread each."""
    runs = {options: f"{FIT} --threads 1 {options}" for options in OPTIONS}
    runs |= {f"bare {name}": f"{BARE} {name} {{cloud}} {{mesh}}" for name in POINTS_A_QUERY}
    with ThreadPoolExecutor(2) as pool:
        scores = pool.map(lambda run: _score(shared, "objects", run), [*runs.values(), None])
        return dict(zip([*runs, "Poisson"], scores, strict=True))


def scans(shared: Path) -> dict:
    return {
        f"{name}, {method}": _score(shared, name, run)
        for name in ("lidar_hall", "lidar_kitti00")
        for method, run in (("fit", f"{FIT} --sensor-origin 0 0 0"), ("triangulated", None))
    }


def _bunny(data: Path) -> np.ndarray:
    points = read_points(data / "objects/bunny.ply")
    return np.random.default_rng(0).permutation(points)[:1024]


def steps(data: Path) -> dict:
    """Seconds in this process, on CUDA if there is one."""
    found = {}
    for name, settings in (
        ("warming up", FitSettings(steps=100)),
        ("fast", FitSettings()),
        ("paper, 40 steps", FitSettings(preset="paper", steps=40)),
    ):
        started_s = time.perf_counter()
        fit(_bunny(data), None, settings)
        found[name] = time.perf_counter() - started_s
    return found
