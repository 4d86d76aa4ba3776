"""A moving scene, from a video or a run."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from amodal_recon.errors import InputError
from amodal_recon.export.pictures import write_png
from amodal_recon.export.ply import write_mesh
from amodal_recon.export.report import SceneReport
from amodal_recon.export.scene_folder import replacing, write_scene
from amodal_recon.export.scene_preview import write_scene_preview
from amodal_recon.geometry import poses
from amodal_recon.geometry.meshes import Mesh
from amodal_recon.jit import default_threads
from amodal_recon.priors.choice import load_video_priors
from amodal_recon.priors.flow import FlowTracker
from amodal_recon.priors.views import View
from amodal_recon.progress import Progress
from amodal_recon.recordings.folders import find_file
from amodal_recon.recordings.opening import is_recording, open_recording
from amodal_recon.recordings.recording import STATIC
from amodal_recon.recordings.videos import Pace, read_masks, read_shots
from amodal_recon.scene_pipeline.runs import Run, read_all
from amodal_recon.scenes.checkpoints import Checkpoint
from amodal_recon.scenes.framing import recentred
from amodal_recon.scenes.keyframes import Odometer, frame_view, has_depth, moved
from amodal_recon.scenes.meshing import scene_mesh
from amodal_recon.scenes.pastel.clips import clip_ranges
from amodal_recon.scenes.pastel.footage import Footage, check_length, guessed_camera, prepared
from amodal_recon.scenes.pastel.method import Pastel
from amodal_recon.scenes.scene import Scene
from amodal_recon.scenes.splats.aligning import fit_psnr
from amodal_recon.scenes.splats.model import joined
from amodal_recon.sensors.calibration import read_calibration
from amodal_recon.sensors.frames import Frame, Jump
from amodal_recon.settings import VideoSettings

FLAT = "The camera hardly left its place, so depth is a guess."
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
    if not settings.poses:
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


def build_scene4d(
    footage: Footage, name: str, output: Path, settings: VideoSettings, progress: Progress
) -> tuple[SceneReport, Mesh]:
    threads, marks = settings.threads or default_threads(), [time.perf_counter()]
    torch.set_num_threads(threads)
    with replacing(output) as folder:
        priors, rgbs = (
            load_video_priors(settings, footage.is_sensed),
            [v.rgb for v in footage.views],
        )
        tracker = priors.tracks(rgbs) if priors.tracks else FlowTracker(rgbs, priors.flow)
        names = priors.names | footage.origins()
        described = settings.model_dump_json(exclude={"threads"}), *names.values()
        checkpoint = Checkpoint(output, described, [*footage.views, *footage.masks])
        if (views := checkpoint.views()) and (kept := checkpoint.get("masks")):
            footage = replace(footage, views=views, masks=list(kept["masks"]))
        else:
            footage = prepared(footage, priors, tracker, threads, progress)
            checkpoint.keep_views(footage.views)
            checkpoint.keep("masks", {"masks": np.array(footage.masks)})
        footage.views, origin = recentred(footage.views)
        marks.append(time.perf_counter())

        method, clips, surfaces = Pastel(priors, tracker, settings, checkpoint, progress), [], []
        for frames in clip_ranges(len(rgbs)):
            clip, views = method.build(footage.part(frames), frames.start)
            footage.views[frames.start : frames.stop] = views
            clips.append(clip)
            surfaces += [(clip.static, view) for view in views[:: -(-len(views) // 20)]]
        marks.append(time.perf_counter())

        progress("Writing", 0, 1)
        views, static = footage.views, joined([clip.static for clip in clips])
        places = poses.compose(np.eye(3), origin) @ np.array([view.pose for view in views])
        camera, moves = views[0].camera.resized(*footage.size), any(clip.moving for clip in clips)
        scene = Scene(
            static, origin, footage.world, views[0].camera.fx, camera, footage.stamps_s, places
        )
        if moves or len(clips) > 1:
            scene.clips = clips
        mesh = scene_mesh(surfaces, origin, threads)
        write_scene(scene, folder)
        write_mesh(mesh, folder / "mesh.ply")
        (folder / "moving").mkdir()
        for number, mask in enumerate(footage.masks):
            write_png(np.dstack([mask * np.uint8(255)] * 3), folder / "moving" / f"{number:05}.png")
        write_scene_preview(scene, rgbs[0], mesh, folder / "preview.png", method.picture)
        seconds = np.diff([*marks, time.perf_counter()]).round(3).tolist()
        report = SceneReport(
            source=name,
            priors=names,
            is_metric=bool(footage.world or footage.is_sensed),
            frame=scene.frame,
            views=[view.name for view in views],
            splats=sum(len(each.means) for clip in clips for each in (clip.static, *clip.moving)),
            psnr=[
                fit_psnr(scene.at(t), view) for t, view in zip(footage.stamps_s, views, strict=True)
            ],
            notices=[
                *footage.notices,
                *[FLAT] * (not len(mesh.faces) or footage.has_no_parallax),
                *checkpoint.notices,
                *["Nothing moved, so the scene is static."] * (not moves),
            ],
            seconds=dict(zip(("geometry", "splats", "writing"), seconds, strict=True)),
            settings=settings.model_dump(mode="json", include=set(settings.own_names())),
        )
        report.write(folder / "report.json")
        progress("Writing", 1, 1)
    checkpoint.discard()
    return report, mesh
