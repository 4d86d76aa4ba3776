"""Prints the figures of docs/benchmarks.md: run.py SHARED [PART ...]."""

import importlib
import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import yaml

import completers
import corridor
import fitting
import gaps
import lethal
import navigation
import processes
import quality
import released
import scenes
import speed
from scenarios import SCENARIOS

SEEDS = 5
SIZES = "camera", "lidar", "view", "cloud", "photos", "video", "training", "map"


def speeds(data: Path, threads: int) -> dict:
    return {
        **{
            f"{name}, {voxel_m} m": speed.depth(data / name, voxel_m, threads)
            for name in ("rgbd_redkitchen", "rgbd_tum_cabinet")
            for voxel_m in (0.05, 0.02)
        },
        **{name: speed.lidar(data / name, threads) for name in ("lidar_kitti00", "lidar_hall")},
    }


def _sharing(name: str):
    """On demand, since it shares the tests' helpers."""
    sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
    return importlib.import_module(name)


def _live():
    return _sharing("live")


def _size(name: str, data: Path) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        return getattr(_sharing("sizes"), name)(Path(folder), data)


def _fuzz() -> dict:
    script = Path(__file__).resolve().parents[1] / "tests/fuzzing.py"
    return json.loads(subprocess.check_output([sys.executable, script, "5000", "3"]))


def rounded(value):
    if isinstance(value, dict):
        return {key: rounded(item) for key, item in value.items()}
    return float(f"{float(value):.4g}")


def main(shared: Path, wanted: list[str]) -> None:
    data = shared / "data"
    parts = {
        "two-threads": lambda: speeds(data, 2),
        "one-thread": lambda: speeds(data, 1),
        "processes": lambda: processes.measure(data),
        **{f"size-{name}": partial(_size, name, data) for name in SIZES},
        "manual": lambda: _sharing("manual").measure(data),
        "fuzz": _fuzz,
        "corridor": lambda: corridor.measure(data),
        "road": lambda: quality.kitti_road(data),
        "surface": quality.surface_error_mm,
        "hazards": lambda: {
            name: min(map(measure, range(SEEDS))) for name, (measure, _) in SCENARIOS.items()
        },
        "completion": lambda: {name: completers.real(shared, name) for name in completers.SHIPPED},
        "paper-measures": lambda: completers.paper_measures(data),
        "sampling": completers.sampling,
        "reliability": lambda: completers.reliability(data),
        "lethal": lambda: lethal.measure(data),
        "navigation": navigation.measure,
        "completion-speed": lambda: {
            "compact": speed.completion(data / "rgbd_redkitchen"),
            "volfill-small, s": completers.view_seconds(data),
            "visible field": released.visible(data),
        },
        "fit-objects": lambda: fitting.objects(shared),
        "fit-objectives": lambda: fitting.objectives(shared),
        "fit-scans": lambda: fitting.scans(shared),
        "fit-steps": lambda: fitting.steps(data),
        "fit-maps": gaps.measure,
        "rasteriser": scenes.rasteriser,
        "scene-3": lambda: scenes.photos(shared),
        "scene-6": lambda: scenes.six_photos(shared),
        "scene-ablations": lambda: scenes.ablations(shared),
        "scene-runs": lambda: scenes.runs(data),
        "video-real": lambda: _sharing("videos").real(shared),
        "video-simulated": lambda: _sharing("videos").simulated(),
        "video-regions": lambda: _sharing("videos").regions(data),
        "video-depth": lambda: _sharing("videos").depth(data),
        "released": lambda: released.measure(shared),
        "released-command": lambda: released.whole_command(data),
    }
    parts |= {
        "live-equality": lambda: _live().equality(data),
        "live-load": lambda: _live().load(data),
        "live-sizes": lambda: _live().sizes(),
        "live-scenes": lambda: _live().scenes(),
        "live-link": lambda: {
            f"{s} s": _sharing("linking").measure(silent=s, unplugged=s) for s in (8, 45)
        },
        "live-best-effort": lambda: _live().drive("lidar", reliable=False),
        "live-tiles": lambda: {name: _live().tiles(name) for name in ("16 beams", "lidar")},
        "live-large": lambda: _live().large(),
        "live-start": lambda: _live().start(),
        "live-growth": lambda: _live().growth(),
        "live-jumps": lambda: _live().jumps(),
        "live-passer-by": lambda: _live().passer_by(),
        "live-soak": lambda: _live().soak(),
    }
    for name in wanted or [name for name in parts if name != "live-soak"]:
        print(yaml.safe_dump({name: rounded(parts[name]())}, sort_keys=False), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
