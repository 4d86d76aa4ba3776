"""A moving scene, from its footage."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from amodal_recon.export.pictures import write_png
from amodal_recon.export.report import SceneReport
from amodal_recon.export.scene_folder import replacing
from amodal_recon.export.scene_preview import write_scene_preview
from amodal_recon.geometry import poses
from amodal_recon.geometry.meshes import Mesh
from amodal_recon.jit import Array
from amodal_recon.priors.choice import load_video_priors
from amodal_recon.priors.flow import FlowTracker
from amodal_recon.progress import Progress
from amodal_recon.scene_pipeline.building import Build
from amodal_recon.scenes.framing import recentred
from amodal_recon.scenes.meshing import scene_mesh
from amodal_recon.scenes.pastel.clips import Clip, clip_ranges
from amodal_recon.scenes.pastel.footage import Footage, prepared
from amodal_recon.scenes.pastel.method import Pastel
from amodal_recon.scenes.scene import Scene
from amodal_recon.scenes.splats.model import joined
from amodal_recon.settings import VideoSettings

FLAT = "The camera hardly left its place, so depth is a guess."
STILL = "Nothing moved, so the scene is static."
MESHED_VIEWS = 20  # of a clip


def build_scene4d(
    footage: Footage, name: str, output: Path, settings: VideoSettings, progress: Progress
) -> tuple[SceneReport, Mesh]:
    with replacing(output) as folder:
        priors = load_video_priors(settings, footage.is_sensed)
        rgbs = [view.rgb for view in footage.views]
        tracker = priors.tracks(rgbs) if priors.tracks else FlowTracker(rgbs, priors.flow)
        names = priors.names | footage.origins()
        build = Build(output, settings, names, [*footage.views, *footage.masks])
        checkpoint = build.checkpoint
        if (views := checkpoint.views()) and (kept := checkpoint.get("masks")):
            footage = replace(footage, views=views, masks=list(kept["masks"]))
        else:
            footage = prepared(footage, priors, tracker, build.threads, progress)
            checkpoint.keep_views(footage.views)
            checkpoint.keep("masks", {"masks": np.array(footage.masks)})
        footage.views, origin = recentred(footage.views)
        build.end_stage()

        method, clips, surfaces = Pastel(priors, tracker, settings, checkpoint, progress), [], []
        for frames in clip_ranges(len(rgbs)):
            clip, views = method.build(footage.part(frames), frames.start)
            footage.views[frames.start : frames.stop] = views
            clips.append(clip)
            surfaces += [(clip.static, view) for view in views[:: -(-len(views) // MESHED_VIEWS)]]
        build.end_stage()

        progress("Writing", 0, 1)
        scene, mesh = _scene(footage, clips, origin), scene_mesh(surfaces, origin, build.threads)
        _write_masks(footage.masks, folder / "moving")
        write_scene_preview(scene, rgbs[0], mesh, folder / "preview.png", method.picture)
        notices = [*footage.notices, *[FLAT] * footage.has_no_parallax]
        notices += [] if any(clip.moving for clip in clips) else [STILL]
        facts = {"source": name, "is_metric": bool(footage.world or footage.is_sensed)}
        report = build.write(scene, mesh, footage.views, folder, notices=notices, **facts)
    checkpoint.discard()
    return report, mesh


def _scene(footage: Footage, clips: Sequence[Clip], origin: Array) -> Scene:
    places = poses.compose(np.eye(3), origin) @ np.array([view.pose for view in footage.views])
    static, camera = joined([clip.static for clip in clips]), footage.views[0].camera
    whole = camera.resized(*footage.size)
    clips = clips if len(clips) > 1 or clips[0].moving else ()
    return Scene(static, origin, footage.world, camera.fx, whole, footage.stamps_s, places, clips)


def _write_masks(masks: Sequence[Array], folder: Path) -> None:
    folder.mkdir()
    for number, mask in enumerate(masks):
        write_png(np.dstack([mask * np.uint8(255)] * 3), folder / f"{number:05}.png")
