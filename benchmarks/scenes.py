"""`scene` and the rasteriser."""

import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from scipy.spatial import cKDTree

from amodal_recon import api
from amodal_recon.export.ply import read_mesh
from amodal_recon.scenes.splats.model import Splats, rasterise, splat_device
from processes import command

OURS = f"{sys.executable} -m amodal_recon.cli"
SETS = "fern", "fox", "herzjesu", "lund_door"
PARTS = "depth-alignment", "pseudo-views", "mask-cleaning", "refine-poses"


def run_scorer(shared: Path, scorer: str, name: str, build: str, render: str, *words: str) -> dict:
    call = [sys.executable, shared / "scoring" / scorer, shared / "data" / name, *words]
    call += ["--build", f"{OURS} {build} -o {{scene}} --priors classical"]
    call += ["--render", f"{OURS} render {{scene}} --poses {{poses}} -o {{out}} {render}"]
    return json.loads(subprocess.check_output(call))


def with_mean(scores: dict) -> dict:
    keys = [key for key, value in next(iter(scores.values())).items() if np.isscalar(value)]
    return scores | {"mean": {key: np.mean([s[key] for s in scores.values()]) for key in keys}}


def _score(shared: Path, name: str, options: str = "", *words: str) -> dict:
    return run_scorer(
        shared, "views.py", f"photos_{name}", f"scene {{images}} {options}", "", *words
    )


def photos(shared: Path) -> dict:
    return with_mean({name: _score(shared, name) for name in SETS})


def _side_by_side(shared: Path, sets: tuple[str, ...], options: str, *words: str) -> dict:
    """Two at a time, on a thread each."""
    with ThreadPoolExecutor(2) as pool:
        scores = pool.map(lambda name: _score(shared, name, f"--threads 1 {options}", *words), sets)
        return with_mean(dict(zip(sets, scores, strict=True)))


def six_photos(shared: Path) -> dict:
    return _side_by_side(shared, SETS, "", "--views", "6", "--span", "11")


def ablations(shared: Path) -> dict:
    return {part: _side_by_side(shared, ("fern", "herzjesu"), f"--no-{part}") for part in PARTS}


def runs(data: Path) -> dict:
    """A robot's keyframes against `replay`; and three photos enlarged to a phone's size."""
    from PIL import Image

    with tempfile.TemporaryDirectory() as scratch:
        folder, cabinet = Path(scratch), data / "rgbd_tum_cabinet"
        found = {"cabinet": command("scene", cabinet, "-o", folder / "scene", runs=1)}
        api.replay(cabinet, folder / "map", api.Settings(completer="none"))
        ours, observed = (read_mesh(folder / name / "mesh.ply") for name in ("scene", "map"))
        apart_m = cKDTree(observed.vertices_m[observed.faces].mean(axis=1)).query(ours.vertices_m)[
            0
        ]
        found["cabinet"]["median cm"] = 100 * np.median(apart_m)
        (folder / "photos").mkdir()
        for file in sorted((data / "photos_fern/images").iterdir())[10:13]:
            Image.open(file).resize((4032, 3024)).save(folder / "photos" / file.name)
        found["12 megapixels"] = command("scene", folder / "photos", "-o", folder / "big", runs=1)
        found["render them"] = command("render", folder / "big", "-o", "OUT", runs=1)
        return found


def rasteriser() -> dict:
    """100,000 Gaussians of 1.5 pixels and opacity 0.5, spread evenly over 480 x 270."""
    camera, count, found = api.Camera.with_view(480, 270, 60), 100_000, {}
    z, size = 2 + torch.rand(count, 1), torch.tensor([480, 270])
    means = torch.cat([(torch.rand(count, 2) - 0.5) * size / camera.fx * z, z], 1)
    scales, colours = (1.5 * z / camera.fx).log().repeat(1, 3), torch.randn(count, 1, 3)
    splats = Splats(means, torch.randn(count, 4), scales, torch.zeros(count), colours)
    splats = Splats(*(each.requires_grad_() for each in splats.to(splat_device())))
    for threads in (1, 2):
        torch.set_num_threads(threads)
        marks = []
        for _ in range(100):
            started_s = time.perf_counter()
            loss = rasterise(splats, camera, torch.eye(4)).colour.square().mean()
            loss.item()  # waits for a GPU
            drawn_s = time.perf_counter()
            torch.autograd.grad(loss, splats)[0][0, 0].item()
            marks.append((drawn_s - started_s, time.perf_counter() - started_s))
        forward_ms, both_ms = 1000 * np.median(marks, axis=0)
        found[f"{threads} threads"] = {"forward ms": forward_ms, "and backward ms": both_ms}
    return found
