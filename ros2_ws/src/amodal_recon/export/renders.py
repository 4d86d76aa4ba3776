"""Pictures and videos of a scene."""

from pathlib import Path

import cv2
import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.export.pictures import write_png
from amodal_recon.geometry.cameras import Camera
from amodal_recon.jit import Array
from amodal_recon.progress import Advance
from amodal_recon.recordings.photos import photo_files, read_photo, shrunk_size
from amodal_recon.scenes.paths import spline_poses
from amodal_recon.scenes.scene import Scene

ALIGNED_PIXELS, VIDEO_PIXELS = 600_000, 1920 * 1080
VIDEO_HZ, VIDEO_S = 30, 6.0


def aligned_poses(
    scene: Scene, camera: Camera, stamps_s: Array, places: Array, images: Path, advance: Advance
) -> Array:
    files, found = photo_files(images), []
    if len(files) != len(places):
        raise InputError(f"{images} has {len(files)} images for {len(places)} poses.")
    for file, stamp_s, pose in zip(files, stamps_s, places, strict=True):
        photo = read_photo(file, ALIGNED_PIXELS)
        if abs(photo.size[0] * camera.height / (photo.size[1] * camera.width) - 1) > 0.025:
            raise InputError(f"{file} has another shape than the camera: give its --camera.")
        found.append(scene.aligned(pose, camera, photo.rgb, stamp_s))
        advance(len(found), len(files))
    return np.array(found)


def write_images(
    scene: Scene, camera: Camera, stamps_s: Array, places: Array, folder: Path, advance: Advance
) -> list[str]:
    names = [f"{number:05}.png" for number in range(len(places))]
    for done, (name, stamp_s, pose) in enumerate(zip(names, stamps_s, places, strict=True), 1):
        write_png(scene.render(pose, camera, stamp_s), folder / name)
        advance(done, len(names))
    return names


def write_fly_through(
    scene: Scene, camera: Camera, stamps_s: Array, places: Array, folder: Path, advance: Advance
) -> list[str]:
    """Along a spline through the poses."""
    if len(places) < 2:
        raise InputError("A fly-through needs two poses or more.")
    at = np.linspace(0, len(places) - 1, round(VIDEO_HZ * VIDEO_S))
    path, path_poses = folder / "fly_through.mp4", spline_poses(places, at)
    size = [
        max(side // 2 * 2, 2) for side in shrunk_size(camera.width, camera.height, VIDEO_PIXELS)
    ]
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), VIDEO_HZ, size)
    if not writer.isOpened():
        raise InputError("This OpenCV cannot write video: pip install opencv-python-headless.")
    times_s = np.interp(at, np.arange(len(places)), stamps_s)
    for done, (stamp_s, pose) in enumerate(zip(times_s, path_poses, strict=True), 1):
        rgb = scene.render(pose, camera.resized(*size), stamp_s)
        writer.write(cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))
        advance(done, len(at))
    writer.release()
    if cv2.VideoCapture(str(path)).get(cv2.CAP_PROP_FRAME_COUNT) != len(at):  # it reports nothing
        raise InputError(f"Cannot write all of {path.name}: the disk may be full.")
    return [path.name]
