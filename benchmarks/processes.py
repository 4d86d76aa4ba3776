"""Whole commands, start-up included."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CLI = "-m", "amodal_recon.cli"
# A child inherits its parent's peak memory, so a small Python stands in between.
MEASURE = (
    "import resource, subprocess, sys;"
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def command(*words: object, cold: bool = False, runs: int = 2, program=CLI) -> dict:
    with tempfile.TemporaryDirectory() as scratch:
        call = [sys.executable, "-c", MEASURE, sys.executable, *program]
        call += [str(word).replace("OUT", scratch) for word in words]
        environment = {**os.environ, "NUMBA_CACHE_DIR": f"{scratch}/cache"} if cold else None
        for _ in range(1 if cold else runs):
            start = time.perf_counter()
            done = subprocess.run(call, env=environment, stdout=subprocess.PIPE, check=True)
        return {"s": time.perf_counter() - start, "MB": int(done.stdout) / 1024}


def _help_s() -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *CLI, "--help"], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def measure(data: Path) -> dict:
    names = ("rgbd_redkitchen", "bags/turtlebot4_corridor", "lidar_hall", "lidar_kitti00")
    scan = min((data / "lidar_kitti00/scans").iterdir())
    return {
        "--help": {"s": statistics.median(_help_s() for _ in range(15))},
        "demo, first compile": command("demo", "-o", "OUT", cold=True),
        "demo": command("demo", "-o", "OUT"),
        "fit a KITTI scan": command("fit", scan, "-o", "OUT/mesh.ply"),
        **{f"replay {name}": command("replay", data / name, "-o", "OUT") for name in names},
    }
