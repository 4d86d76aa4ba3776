"""Runs each command of the docs as it is written, on small simulated inputs of those names."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import laspy
import numpy as np
from plyfile import PlyData, PlyElement

import messages as m
import robots
from amodal_recon.geometry.cameras import Camera
from amodal_recon.sensors.calibration import write_calibration
from amodal_recon.simulation.devices import Lidar
from checkpoints import write_moge, write_volfill
from filming import walk, write_video
from pages import ROOT, commands, examples
from worlds import CAMERA, look, patch, room, sphere


def _write_inputs(folder: Path, data: Path) -> None:
    entries = robots.mounts() + robots.motion() + robots.camera()
    info = m.camera_info(robots.EXACT_CAMERA.camera, "camera_optical")
    entries += [(0.0, "/camera/camera_info", info)]
    entries += [(t, "/camera/image_raw", x) for t, name, x in entries if "color/image" in name]
    for name in ("my_bag", "second_bag"):
        m.write_bag(folder / name, entries)
    view = look(CAMERA, room(), (0, 0, 1.4), pitch=0.5)
    for name, image in (("rgb.png", view.colour.rgb), ("photo.jpg", view.colour.rgb)):
        cv2.imwrite(str(folder / name), image)
    cv2.imwrite(str(folder / "depth.png"), view.depth)
    write_calibration(view.camera, folder / "camera.yaml")
    for name in ("cloud.laz", "survey.laz"):
        survey = laspy.create()
        survey.x, survey.y, survey.z = patch((0, 10), (0, 10), step=0.1).T
        survey.write(folder / name)
    ball = m.records(sphere(np.random.default_rng(0), 1000, 0.4))
    PlyData([PlyElement.describe(ball, "vertex")]).write(folder / "chair.ply")
    scan = m.records(look(Lidar(), room(), (0, 0, 1)).points)
    head = f"FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nPOINTS {len(scan)}\nDATA binary\n"
    (folder / "scan.pcd").write_bytes(head.encode() + scan.tobytes())
    (folder / "photos").mkdir()
    for i, (frame, _) in enumerate(walk(3, 0, Camera.with_view(320, 240, 60), 0.5, 0)[1]):
        cv2.imwrite(str(folder / f"photos/{i}.png"), frame.colour.rgb)
    write_video(folder / "clip.mp4", [frame.colour.rgb for frame, _ in walk(14)[1]])
    (folder / "path.txt").write_text("0.2 0 0 0 -0.5 0.5 -0.5 0.5\n")
    (folder / "robot.yaml").write_text(*examples(ROOT / "docs/settings.md", "yaml"))
    shutil.copytree(data / "furniture", folder / "my_furniture")
    shutil.copytree(ROOT / "models", folder / "models")
    (folder / "released").mkdir()
    write_volfill(folder / "released"), write_moge(folder / "released")


def _shortened(words: list[str]) -> list[str]:
    """Training gets two steps, and the released VolFill gets small, random weights."""
    if "train" in words:
        return [*words, "--steps", "2", *["--vae-steps", "2"] * ("volfill-small" in words)]
    return words + ["--weights", "released"] * ("volfill" in words or "photo.jpg" in words)


def measure(data: Path) -> dict:
    """Seconds. It fails if any command does."""
    path, found = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}", {}
    with tempfile.TemporaryDirectory() as folder:
        _write_inputs(Path(folder), data)
        options = {"cwd": folder, "env": {**os.environ, "PATH": path}, "stdout": subprocess.PIPE}
        for words in commands("amodal-recon", "torchrun"):
            start_s = time.perf_counter()
            if "view" in words:
                with subprocess.Popen(words, **options) as viewer:
                    said = viewer.stdout.readline()
                    viewer.terminate()
                assert said.startswith(b"Open http://127.0.0.1"), words
            else:
                subprocess.run(_shortened(words), check=True, **options)
            found[" ".join(words)] = time.perf_counter() - start_s
    return found
