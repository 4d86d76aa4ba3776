"""The frames of a video or a run, with what came with them."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.priors.views import View
from amodal_recon.progress import Progress
from amodal_recon.recordings.opening import is_recording, open_recording
from amodal_recon.recordings.paths import find_file
from amodal_recon.recordings.recording import STATIC
from amodal_recon.recordings.videos import Pace, read_masks, read_shots
from amodal_recon.scene_pipeline.runs import Run, read_all
from amodal_recon.scenes.keyframes import Odometer, frame_view, has_depth, moved
from amodal_recon.scenes.pastel.footage import Footage, check_length, guessed_camera
from amodal_recon.sensors.calibration import read_calibration
from amodal_recon.sensors.frames import Frame, Jump
from amodal_recon.settings import VideoSettings

POSE_FILES, CAMERA_FILES = ("groundtruth.txt", "poses.txt"), ("camera.yaml", "camera.yml")


def read_footage(path: Path, settings: VideoSettings, progress: Progress) -> Footage:
    """With whatever poses, depth, calibration and masks there are."""
    is_posed = settings.poses not in (None, STATIC) or find_file(path, *POSE_FILES)
    is_plain = find_file(path, "rgb.txt") and not (is_posed or find_file(path, "depth.txt"))
    if is_recording(path) and not is_plain:
        footage = run_footage(_read_run(path, settings, progress), settings)
    elif is_posed:
        raise InputError(f"Poses are matched by time, so {path} must be a folder with rgb.txt.")
    else:
        footage = _plain_footage(path, settings)
    masks = read_masks(path, footage.stamps_s, footage.views[0].camera.shape)
    return replace(footage, masks=masks or [])


def _plain_footage(path: Path, settings: VideoSettings) -> Footage:
    shots, file = read_shots(path, settings), settings.camera or find_file(path, *CAMERA_FILES)
    check_length([shot.photo.name for shot in shots])
    rectify = read_calibration(file).rectify if file else None
    views = []
    for _, photo in shots:
        rgb, camera = (
            rectify(photo.rgb, False) if rectify else (photo.rgb, guessed_camera(photo.rgb))
        )
        views.append(View.without_depth(photo.name, rgb, camera, np.eye(4)))
    stamps_s = np.array([shot.stamp_s for shot in shots])
    return Footage(views, stamps_s, [], shots[0].photo.size, bool(file), None, False)


def _read_run(path: Path, settings: VideoSettings, progress: Progress) -> Run:
    """Of the first camera. A recording without poses is read as if that stood still."""
    if not (settings.poses or settings.world_frame):
        with open_recording(path, settings) as opened:
            if opened.survey.problems:
                settings = settings.model_copy(update={"poses": STATIC})
    pace, odometer, frames, travels_m = Pace(settings), Odometer(), list[Frame](), list[float]()
    with open_recording(path, settings) as opened:
        for frame in read_all(opened, progress):
            if isinstance(frame, Jump):
                frames = list(map(moved, frames, odometer.moves(frame, travels_m)))
                continue
            odometer.note(frame)
            is_ours = frame.colour and (not frames or frame.sensor == frames[0].sensor)
            if is_ours and pace.wants(frame.stamp_s):
                frames.append(frame)
                travels_m.append(odometer.travel_m)
        return Run(frames, None if opened.world == STATIC else opened.world, opened.tally.notices)


def run_footage(run: Run, settings: VideoSettings) -> Footage:
    views = [frame_view(frame, settings.pixels) for frame in run.frames]
    check_length([view.name for view in views])
    if not run.world:
        views = [replace(view, pose=np.eye(4)) for view in views]
    colour = run.frames[0].colour
    assert colour
    stamps_s, size = np.array([frame.stamp_s for frame in run.frames]), colour.camera.shape[::-1]
    is_sensed = 2 * sum(map(has_depth, views)) > len(views)
    return Footage(views, stamps_s, [], size, True, run.world, is_sensed, run.notices)
