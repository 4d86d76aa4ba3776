"""`scene4d`, on real videos and on simulated ones with a second camera."""

import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np

from amodal_recon import api
from amodal_recon.export.ply import read_mesh
from amodal_recon.priors.views import compare
from amodal_recon.scenes.keyframes import frame_view
from amodal_recon.scenes.splats.aligning import rendered_view
from amodal_recon.simulation.films import camera_pose
from filming import walk, write_folder
from processes import command
from scenes import run_scorer, with_mean

CAMERA = api.Camera.with_view(256, 192, 60)
SEEDS = 11, 12, 13
VARIANTS = {
    "PASTEL": {},
    "scaffold alone": {"paths": "none"},
    "linear extrapolation": {"paths": "linear"},
    "no split": {"split": False},
    "unmasked": {"masked": False},
}


def real(shared: Path) -> dict:
    words = "scene4d {video}", "--camera {camera}"
    names = "breakdance", "kitti_traffic", "tennis"
    return with_mean(
        {name: run_scorer(shared, "video.py", f"video_{name}", *words) for name in names}
    )


def _second_camera(seed: int, options: dict) -> dict:
    """It stands 0.6 m beside the end of the first one's path, and is turned 9 degrees outwards."""
    cv2.setNumThreads(1)
    stage, shots = walk(16, seed, CAMERA, 0.04)
    side = (-1) ** seed
    pose = camera_pose(0.9 * side, 0.1 * side, z_m=1.4)
    seen = [frame_view(f, 10**6) for f, _ in shots]
    with tempfile.TemporaryDirectory() as scratch:
        run, out = write_folder(Path(scratch, "run"), [f for f, _ in shots]), Path(scratch, "scene")
        api.scene4d(run, out, api.VideoSettings(priors="classical", threads=1, **options))
        scene, mesh = api.load_scene(out), read_mesh(out / "mesh.ply")
    scores = []
    for number in range(1, 16, 3):
        frame, moving = stage.shoot(CAMERA, pose, number / 10)
        truth, rgb = frame_view(frame, 10**6), scene.render(pose, stamp_s=100 + number / 10)
        agreed = np.array([compare(truth, view).agrees(0.03) for view in seen])
        shared = np.where(moving, agreed[number], agreed.any(axis=0))
        scores.append((cv2.PSNR(rgb, truth.rgb), cv2.PSNR(rgb[shared], truth.rgb[shared])))
    centres_m = mesh.vertices_m[mesh.faces].mean(axis=1)
    stray = 100 * np.mean(stage.static.distance_m(centres_m, 1) > 0.08)
    return dict(
        zip(("whole", "co-visible", "left-overs %"), (*np.mean(scores, 0), stray), strict=True)
    )


def simulated() -> dict:
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        jobs = {n: [pool.submit(_second_camera, s, o) for s in SEEDS] for n, o in VARIANTS.items()}
        return {
            n: with_mean(dict(enumerate(j.result() for j in js)))["mean"] for n, js in jobs.items()
        }


def _pictures(folder: Path) -> np.ndarray:
    return np.array([cv2.imread(str(f), cv2.IMREAD_UNCHANGED) for f in sorted(folder.iterdir())])


def regions(data: Path) -> dict:
    """From colour alone, in the first 25 frames; and the speed of rendering."""
    with tempfile.TemporaryDirectory() as scratch:
        frames, out = data / "video_tennis/rgb", Path(scratch, "scene")
        found = command("scene4d", frames, "-o", out, "--duration", 2.45, runs=1)
        ours = _pictures(out / "moving")[..., 0] > 0
        theirs = _pictures(frames.parent / "masks")[:25]
        theirs = theirs.reshape(*ours.shape, -1).max(axis=3) > 127
        found["IoU"] = np.mean((ours & theirs).sum((1, 2)) / (ours | theirs).sum((1, 2)))
        scene, started_s = api.load_scene(out), time.perf_counter()
        for stamp_s in np.linspace(0.01, 2.39, 100):
            scene.render(scene.poses[round(10 * stamp_s)], stamp_s=stamp_s)
        found["renders a second, between frames"] = 100 / (time.perf_counter() - started_s)
        return found


def depth(data: Path) -> dict:
    """With the folder's poses and calibration, so the scale is its own."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, errors = data / "video_kitti_traffic", []
        found = command("scene4d", folder, "-o", scratch, "--megapixels", 0.35, runs=1)
        scene, lidars = api.load_scene(scratch), _pictures(folder / "lidar_depth") / 256
    for stamp_s, pose, lidar in zip(scene.stamps_s, scene.poses, lidars, strict=True):
        ours = rendered_view(scene.at(stamp_s), scene.camera, scene.local(pose)).depth
        errors.append(np.abs(ours[lidar > 0] / lidar[lidar > 0] - 1))
    error = np.nan_to_num(np.concatenate(errors), nan=np.inf)
    return found | {"median error": np.median(error), "within 25%": np.mean(error < 0.25)}
