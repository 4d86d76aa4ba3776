"""A still scene, from photos or from the keyframes of a run."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.export.colmap import write_colmap
from amodal_recon.export.pictures import write_png
from amodal_recon.export.report import SceneReport
from amodal_recon.export.scene_folder import replacing
from amodal_recon.export.scene_preview import write_scene_preview
from amodal_recon.geometry import poses
from amodal_recon.geometry.meshes import Mesh
from amodal_recon.priors.choice import Priors, load_priors
from amodal_recon.priors.overlap import check_geometry
from amodal_recon.priors.stereo import with_stereo_depth
from amodal_recon.priors.views import View
from amodal_recon.progress import Progress
from amodal_recon.recordings.opening import is_recording, open_recording
from amodal_recon.recordings.paths import find_file
from amodal_recon.recordings.photos import Photo, photo_files, read_photo
from amodal_recon.scene_pipeline.building import Build
from amodal_recon.scene_pipeline.runs import Run, read_all
from amodal_recon.scenes.d2t.method import D2t
from amodal_recon.scenes.framing import levelled, recentred
from amodal_recon.scenes.keyframes import USUAL_DEPTH_M, Keyframes, frame_view, has_depth
from amodal_recon.scenes.meshing import scene_mesh
from amodal_recon.scenes.scene import Scene
from amodal_recon.settings import MAX_VIEWS, SceneSettings


def read_source(path: Path, settings: SceneSettings, progress: Progress) -> list[Photo] | Run:
    if is_recording(path):
        keyframes = Keyframes(settings.keyframes)
        with open_recording(path, settings) as opened:
            for frame in read_all(opened, progress):
                keyframes.add(frame)
            return Run(keyframes.frames, opened.world, opened.tally.notices)
    if settings.camera or settings.poses:
        raise InputError(
            "The cameras of photos are estimated. To use --camera and --poses, list the photos "
            "with their stamps in an rgb.txt."
        )
    files = photo_files(path) or photo_files(find_file(path, "images") or path)
    if not 3 <= len(files) <= MAX_VIEWS:
        named = f" ({', '.join(file.name for file in files)})" * (0 < len(files) < 3)
        raise InputError(
            f"A scene needs 3 to {MAX_VIEWS} photos, each from another spot, and {path} has "
            f"{len(files)}{named}."
        )
    return [read_photo(file, settings.pixels) for file in files]


def build_scene(
    source: Sequence[Photo] | Run,
    name: str,
    output: Path,
    settings: SceneSettings,
    progress: Progress,
) -> tuple[SceneReport, Mesh]:
    run = source if isinstance(source, Run) else None
    inputs = _keyframe_views(source, settings) if isinstance(source, Run) else source
    with replacing(output) as folder:
        priors = load_priors(settings, has_poses=bool(run))
        build = Build(output, settings, priors.names, inputs)
        if not (views := build.checkpoint.views()):
            views = _coarse_views(inputs, priors, build.threads, progress)
            build.checkpoint.keep_views(views)
        views, origin = recentred(views)
        build.end_stage()
        splats, views = D2t(priors, settings, build.checkpoint, progress).build(views, bool(run))
        build.end_stage()

        progress("Writing", 0, 1)
        if isinstance(source, Run):
            stamps_s = np.array([frame.stamp_s for frame in source.frames])
            cameras = [frame.colour.camera for frame in source.frames if frame.colour]
            _write_keyframes(source, views, folder / "keyframes")
        else:
            stamps_s = np.arange(len(views), dtype=float)
            cameras = [v.camera.resized(*p.size) for v, p in zip(views, source, strict=True)]
        places = poses.compose(np.eye(3), origin) @ np.array([view.pose for view in views])
        camera, focal_px = max(cameras, key=cameras.count), max(view.camera.fx for view in views)
        scene = Scene(
            splats, origin, run.world if run else None, focal_px, camera, stamps_s, places
        )
        mesh = scene_mesh([(splats, view) for view in views], origin, build.threads)
        write_colmap([view.name for view in views], cameras, places, mesh, folder / "sparse" / "0")
        write_scene_preview(scene, views[0].rgb, mesh, folder / "preview.png")
        facts = {"source": name, "is_metric": bool(run), "notices": [*(run.notices if run else ())]}
        report = build.write(scene, mesh, views, folder, **facts)
    build.checkpoint.discard()
    return report, mesh


def _keyframe_views(run: Run, settings: SceneSettings) -> list[View]:
    if len(run.frames) < 3:
        raise InputError(
            f"A scene needs colour images from 3 places or more, and the run has them from "
            f"{len(run.frames)}: move the camera, or name it with --topics or --colour-topic."
        )
    views = [frame_view(frame, settings.pixels) for frame in run.frames]
    return [replace(view, name=f"{number:02}.png") for number, view in enumerate(views)]


def _coarse_views(
    inputs: Sequence[Photo] | Sequence[View], priors: Priors, threads: int, progress: Progress
) -> list[View]:
    advance = partial(progress, "Finding geometry")
    views = [each for each in inputs if isinstance(each, View)]
    if not views:
        advance(0, 1)
        views = priors.geometry(
            [each for each in inputs if isinstance(each, Photo)], threads, advance
        )
        check_geometry(views)
        return levelled(views)
    if all(map(has_depth, views)):
        return views
    matched = with_stereo_depth(views, USUAL_DEPTH_M, threads, advance)
    if not any(map(has_depth, views)):
        check_geometry(matched)
    found = [own if has_depth(own) else each for own, each in zip(views, matched, strict=True)]
    if blank := [view.name for view in found if not view.confidence.any()]:
        raise InputError(
            f"No depth was found for the keyframes {', '.join(blank)}: use --start or --duration."
        )
    return found


def _write_keyframes(run: Run, views: Sequence[View], folder: Path) -> None:
    folder.mkdir()
    for frame, view in zip(run.frames, views, strict=True):
        assert frame.colour
        write_png(frame.colour.rgb, folder / view.name)
