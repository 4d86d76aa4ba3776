"""Photos, videos and RGB-D folders of the simulated stage."""

import cv2
import numpy as np

from amodal_recon.geometry import poses
from amodal_recon.geometry.cameras import Camera
from amodal_recon.recordings.tables import write_poses
from amodal_recon.sensors.calibration import write_calibration
from amodal_recon.simulation.films import Stage, camera_pose

SMALL = Camera.with_view(128, 96, 60)


def walk(count, seed=0, camera=SMALL, step_m=0.05, walkers=2):
    """The stage, and a tenth of a second apart, each frame with its true mask."""
    stage, shares = Stage(seed, walkers), np.arange(count) - (count - 1) / 2
    places = [camera_pose(step_m * share, -step_m * share / 5) for share in shares]
    return stage, [stage.shoot(camera, pose, i / 10) for i, pose in enumerate(places)]


def write_folder(folder, frames, depth=True, posed=True, offset_m=0.0):
    lists = {"rgb": [frame.colour.rgb[..., ::-1] for frame in frames]}
    lists |= {"depth": [5 * frame.depth for frame in frames]} if depth else {}
    stamps_s = 100 + np.array([frame.stamp_s for frame in frames])
    for name, images in lists.items():
        (folder / name).mkdir(parents=True)
        for i, image in enumerate(images):
            cv2.imwrite(str(folder / f"{name}/{i:03}.png"), image)
        rows = (f"{stamp_s:.3f} {name}/{i:03}.png\n" for i, stamp_s in enumerate(stamps_s))
        (folder / f"{name}.txt").write_text("".join(rows))
    write_calibration(frames[0].camera, folder / "camera.yaml")
    if posed:
        rows = poses.to_rows(np.array([frame.pose for frame in frames]))
        rows[:, :2] += offset_m
        write_poses(np.c_[stamps_s, rows], folder / "groundtruth.txt")
    return folder


def write_video(path, rgbs):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 10, rgbs[0].shape[1::-1])
    for rgb in rgbs:
        writer.write(rgb[..., ::-1].copy())
    writer.release()
    return path


class Interruption(Exception):
    pass


def interrupt_at(stage):
    def progress(name, *_):
        if name == stage:
            raise Interruption

    return progress
