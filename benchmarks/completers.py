"""How well each completer recovers hidden surface."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import torch
from scipy.spatial import cKDTree

from amodal_recon.api import InputError, Settings, load_completer
from amodal_recon.completion.calibration import outcomes
from amodal_recon.geometry import poses
from amodal_recon.geometry.cameras import Camera
from amodal_recon.simulation.devices import DepthCamera
from amodal_recon.simulation.outings import SCORING, Places, viewpoint
from amodal_recon.simulation.shapes import read_meshes
from speed import fused, read

SEQUENCES = ("rgbd_redkitchen", "rgbd_tum_cabinet", "rgbd_tum_fr1_rpy")
SHIPPED = ("compact", "volfill-small")
CAMERA = DepthCamera(Camera.with_view(320, 240, 62))
RANGE_M, SPACING_M, CAP_M = 4.5, 0.03, 0.5


def real(shared: Path, completer: str) -> dict:
    command = f"{sys.executable} -m amodal_recon.cli replay {{recording}} -o {{out}}"
    scores = {}
    for name in SEQUENCES:
        call = [sys.executable, shared / "scoring/completion.py", shared / "data" / name, "--run"]
        call.append(f"{command} --completer {completer}")
        printed = subprocess.run(call, capture_output=True, check=True).stdout
        scores[name] = json.loads(printed.splitlines()[-1])["obstacles"]
    return {**scores, "mean f": float(np.mean([score["f"] for score in scores.values()]))}


def _covering(triangles, rng):
    areas = np.linalg.norm(np.cross(*(triangles[:, 1:] - triangles[:, :1]).swapaxes(0, 1)), axis=1)
    chosen = rng.choice(len(areas), int(areas.sum() / 2 / SPACING_M**2), p=areas / areas.sum())
    return np.einsum("ni,nij->nj", rng.dirichlet((1, 1, 1), len(chosen)), triangles[chosen])


def _views(places, count):
    """Each with its room, of which it sees at least a few square metres."""
    rng, found = np.random.default_rng(0), []
    while len(found) < count:
        rooms = list(places.pick([SCORING, 2, int(rng.integers(1 << 30))]).rooms())
        room = rooms[rng.integers(len(rooms))]
        view = CAMERA.look(room.scene, poses.from_angles(*viewpoint(room, rng, False)), rng)
        if np.median(view.depth) > 1500:
            found.append((room, view))
    return found


def _split(points, room, view):
    """The points in the room and the frustum: those that the view sees, and the others."""
    low, high = room.outline_m()
    points = points[np.all((points[:, :2] > low - 0.03) & (points[:, :2] < high + 0.03), axis=1)]
    local, eye = poses.transform(poses.invert(view.pose), points), view.pose[:3, 3]
    points = points[
        (view.camera.aside_m(local) < 0) & (local[:, 2] > 0.3) & (local[:, 2] < RANGE_M)
    ]
    ranges = np.linalg.norm(points - eye, axis=1)
    hidden = (1 - room.scene.cast(eye, points - eye)[0]) * ranges > 0.05
    return {"visible": points[~hidden], "occluded": points[hidden], "all": points}


def _measures(views, settings):
    """The paper's: Chamfer distance, APD (the share of true surface recovered) and F-score."""
    completer, rng, seconds = load_completer(settings), np.random.default_rng(0), []
    gaps = {part: ([], []) for part in ("visible", "occluded", "all")}
    for room, view in views:
        mapper, started_s = (
            fused([view], **settings.model_dump(exclude_unset=True)),
            time.perf_counter(),
        )
        if completer:
            mapper.complete(completer)
        seconds.append(time.perf_counter() - started_s)
        mesh = mapper.mesh()
        true, made = (
            _covering(room.scene.triangles_m, rng),
            _covering(mesh.vertices_m[mesh.faces], rng),
        )
        tree, true, made = cKDTree(made), _split(true, room, view), _split(made, room, view)
        for part, (to_made, to_true) in gaps.items():
            to_made.append(tree.query(true[part], distance_upper_bound=CAP_M)[0].clip(0, CAP_M))
            to_true.append(room.scene.distance_m(made[part], CAP_M))
    result = {"seconds a view": np.median(seconds)}
    for part, lists in gaps.items():
        to_made, to_true = map(np.concatenate, lists)
        result[part] = {"chamfer cm": 50 * (to_made.mean() + to_true.mean())}
        for cm in (5, 10):
            recall, precision = np.mean(to_made < cm / 100), np.mean(to_true < cm / 100)
            result[part] |= {f"apd {cm}": recall, f"f {cm}": 2 / (1 / recall + 1 / precision)}
    return result


def paper_measures(data: Path) -> dict:
    """volfill itself is measured where there is a GPU and its weights can be had."""
    scans = Places(rooms=read_meshes(data / "rooms", are_rooms=True))
    views, results = {"simulated": _views(Places(), 24), "scanned": _views(scans, 12)}, {}
    for name in ("none", *SHIPPED, *["volfill"] * torch.cuda.is_available()):
        try:
            results[name] = {k: _measures(v, Settings(completer=name)) for k, v in views.items()}
        except InputError as error:
            print(f"{name} was not measured: {error}", file=sys.stderr)
    return results


def sampling() -> dict:
    """What fewer steps and samples cost volfill-small, on occluded surface."""
    views, results = _views(Places(), 24), {}
    for steps, samples in ((1, 16), (2, 16), (8, 16), (2, 1)):
        settings = Settings(completer="volfill-small", sampling_steps=steps, samples=samples)
        found = _measures(views, settings)
        results[f"{steps} steps, {samples} samples"] = {
            "s": found["seconds a view"],
            **found["occluded"],
        }
    return results


def reliability(data: Path) -> dict:
    """By the probability given to hidden patches: its mean, and the share that are right."""
    results, scans = {}, Places(rooms=read_meshes(data / "rooms", are_rooms=True))
    for name, count in zip(SHIPPED, (160, 32), strict=True):
        completer = load_completer(Settings(completer=name))
        for kind, places in (("simulated", Places()), ("scanned", scans)):
            rows = outcomes(completer, places, count, SCORING)
            bins = np.digitize(rows[:, 0], (0.3, 0.5, 0.7, 0.9))
            results[f"{name}, {kind}"] = {
                f"said {rows[bins == i, 0].mean():.2f}": rows[bins == i, 1].mean()
                for i in np.unique(bins)
            }
    return results


def view_seconds(data: Path) -> float:
    """volfill-small's slowest of eight real views."""
    completer, seconds = load_completer(Settings(completer="volfill-small")), []
    for frame in read(data / SEQUENCES[0])[::13]:
        mapper, started_s = fused([frame], completer="volfill-small"), time.perf_counter()
        mapper.complete(completer)
        seconds.append(time.perf_counter() - started_s)
    return max(seconds)
