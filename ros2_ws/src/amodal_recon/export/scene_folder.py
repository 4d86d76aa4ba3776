"""The files from which a scene is opened again."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.export.motion_files import FILE_NAME as MOTION
from amodal_recon.export.motion_files import read_motion, write_motion
from amodal_recon.export.splat_files import is_ours, read_splats, write_splats
from amodal_recon.files import staged
from amodal_recon.geometry import poses
from amodal_recon.jit import Array
from amodal_recon.recordings import tables
from amodal_recon.scenes.scene import Scene
from amodal_recon.scenes.splats.model import splat_device
from amodal_recon.sensors.calibration import read_calibration, write_calibration

SPLATS, CAMERA, TRAJECTORY = "splats.ply", "camera.yaml", "trajectory.txt"
ALL: tuple[str, ...] = SPLATS, CAMERA, TRAJECTORY, MOTION, "mesh.ply", "report.json", "preview.png"
ALL += "sparse", "keyframes", "moving"


def check_free(folder: Path, source: Path | None = None) -> None:
    """A scene replaces an earlier scene, but nothing else."""
    if source and folder.resolve() == source.resolve():
        raise InputError(f"{folder} holds the input: write the scene to another folder.")
    taken = [name for name in ALL if (folder / name).exists()]
    if taken and not is_ours(folder / SPLATS):
        raise InputError(
            f"{folder} holds {', '.join(taken)} but no scene, and that would be lost: write to "
            "another folder."
        )


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """As `staged`; and what an earlier scene had that this one has not goes too."""
    check_free(folder)
    with staged(folder) as scratch:
        yield scratch
        stale = [folder / name for name in ALL if not (scratch / name).exists()]
    for path in stale:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)


def write_scene(scene: Scene, folder: Path) -> None:
    write_splats(
        scene.splats,
        folder / SPLATS,
        origin=scene.origin.tolist(),
        frame=scene.frame,
        focal=scene.focal_px,
        moves=bool(scene.clips),
    )
    if scene.clips:
        write_motion(scene.clips, folder)
    write_calibration(scene.camera, folder / CAMERA)
    tables.write_poses(np.c_[scene.stamps_s, poses.to_rows(scene.poses)], folder / TRAJECTORY)


def read_path(path: Path) -> tuple[Array, Array]:
    """Stamps, and (N, 4, 4) poses."""
    stamps_s, rows = tables.read_poses(path)
    if len(lost := np.flatnonzero(np.isnan(rows[:, 0]))):
        raise InputError(f"{path}: pose {lost[0] + 1} is absurd, or has no unit quaternion.")
    return np.arange(len(rows), dtype=float) if stamps_s is None else stamps_s, poses.from_rows(
        rows
    )


def read_scene(folder: Path) -> Scene:
    if not (folder / SPLATS).is_file():
        raise InputError(f"{folder} holds no scene ({SPLATS}): make one with amodal-recon scene.")
    splats, facts = read_splats(folder / SPLATS)
    try:
        origin, frame = np.array(facts["origin"], float).reshape(3), facts["frame"]
        if not ((focal_px := float(facts["focal"])) > 0 and np.isfinite(origin).all()):
            raise ValueError
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{folder / SPLATS} is damaged: its header does not place it.") from None
    camera, path = read_calibration(folder / CAMERA).camera, read_path(folder / TRAJECTORY)
    splats = splats.to(splat_device())
    clips = read_motion(folder, splats) if facts.get("moves") else ()
    return Scene(splats, origin, frame and str(frame), focal_px, camera, *path, clips)
