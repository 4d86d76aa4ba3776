"""PASTEL for one clip, from posed frames with depth on; start here."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import cv2
import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.geometry import poses
from amodal_recon.jit import Array
from amodal_recon.priors.choice import VideoPriors
from amodal_recon.priors.flow import Tracker
from amodal_recon.priors.parallax import tidied, unlikeness
from amodal_recon.priors.views import View
from amodal_recon.progress import Progress
from amodal_recon.scenes import generation
from amodal_recon.scenes.checkpoints import Checkpoint
from amodal_recon.scenes.generation import Generated
from amodal_recon.scenes.pastel import lifting
from amodal_recon.scenes.pastel.clips import Clip
from amodal_recon.scenes.pastel.footage import Footage
from amodal_recon.scenes.pastel.panorama import Panorama, extrapolated_paths
from amodal_recon.scenes.splats.aligning import rendered_view
from amodal_recon.scenes.splats.model import Splats, joined
from amodal_recon.scenes.splats.seeding import seed_each, seed_novel
from amodal_recon.scenes.splats.training import Target, Trainer
from amodal_recon.settings import VideoSettings

STATIC_SHARE = 0.45  # of the steps
MOVING_SHARE = 0.3  # of the setting `splats`, in one frame
LEAST_STILL = 0.05  # of the pixels
GENERATED_WEIGHT = 0.3
UNEXPLAINED_LEVELS = 10.0
SIDE = 150  # pixels of the renders by which paths are planned and guesses checked
ON_THE_PATH = 6  # generated views from the video's own poses


class Pastel:
    def __init__(
        self,
        priors: VideoPriors,
        tracker: Tracker,
        settings: VideoSettings,
        checkpoint: Checkpoint,
        progress: Progress,
    ) -> None:
        self._priors, self._tracker, self._settings = priors, tracker, settings
        self._checkpoint, self._progress = checkpoint, progress
        self.picture: Array | None = None  # of the first clip's panorama and paths

    def build(self, footage: Footage, first: int) -> tuple[Clip, list[View]]:
        """Of frames from the tracker's `first` on; with their views, whose poses it refines."""
        steps = self._settings.steps_a_frame * len(footage.views)
        static, views = self._fit_static(footage, first, round(STATIC_SHARE * steps))
        moving, scaffolds = [static.take(slice(0))] * len(views), []
        if any(mask.any() for mask in footage.masks):
            fronts, masks = _fronts(static, views, footage)
            moving = seed_each(fronts, masks, round(MOVING_SHARE * self._settings.splats))
            scaffolds = lifting.scaffolds(fronts, masks, first, self._tracker, footage.is_sensed)
        static, generated = self._expand(static, moving, views)

        real = [Target(view, part=1 + i) for i, view in enumerate(views)]
        made_up = [self._supervised(static, moving, each) for each in generated]
        trainer = Trainer([static, *moving], real, refine_poses=False)
        steps -= round(STATIC_SHARE * steps)
        advance = partial(self._progress, "Fitting all")
        trainer.fit(made_up, steps, self._checkpoint, f"whole-{first}", advance)
        static, *moving = trainer.parts()
        return Clip(footage.stamps_s, static, moving if scaffolds else [], scaffolds), views

    def _fit_static(self, footage: Footage, first: int, steps: int) -> tuple[Splats, list[View]]:
        still = [~mask for mask in footage.masks]
        if np.mean(still) < LEAST_STILL:
            raise InputError(
                f"Hardly anything stands still from {footage.views[0].name} to "
                f"{footage.views[-1].name}: check any masks and poses, or leave that part out."
            )
        targets = [Target(view, mask=mask) for view, mask in zip(footage.views, still, strict=True)]
        seeds = seed_novel(footage.views, still, self._settings.splats, footage.is_sensed)
        trainer = Trainer([seeds], targets, refine_poses=True)
        advance = partial(self._progress, "Fitting what stands still")
        trainer.fit([], steps, self._checkpoint, f"static-{first}", advance)
        return trainer.parts()[0], [target.refined() for target in targets]

    def _expand(
        self, static: Splats, moving: Sequence[Splats], views: Sequence[View]
    ) -> tuple[Splats, list[Generated]]:
        """Each path sees what the ones before it made up, so that they agree."""
        settings, small = self._settings, views[0].reduced(max(views[0].camera.shape) / SIDE).camera
        seen = [rendered_view(static, small, view.pose) for view in views]
        panorama = Panorama(seen)
        outward = panorama.paths() if settings.paths == "panorama" else []
        outward += extrapolated_paths(views) if settings.paths == "linear" else []
        self.picture = panorama.picture(outward) if self.picture is None else self.picture
        if settings.paths == "none":
            return static, []
        along = np.unique(np.linspace(0, len(views) - 1, ON_THE_PATH).round().astype(int)).tolist()
        trips = [(along, np.array([views[i].pose for i in along]))]
        trips += [([frame] * len(places), places) for frame, places in outward]
        camera, generated = generation.wide_camera(views[0].camera), []
        # No guess may hide what the video saw, from its own path or from further along the others.
        further = [path[-1] @ poses.invert(views[i].pose) @ path[-1] for i, path in outward]
        aside = [rendered_view(static, camera, pose) for pose in further]
        witnesses = [seen[i] for i in along] + aside
        for done, (frames, places) in enumerate(trips, 1):
            sources = [
                joined([static, *(moving[i : i + 1] if settings.split else moving)]) for i in frames
            ]
            for each in generation.generate(sources, frames, places, camera, self._priors.inpaint):
                static = generation.with_holes_filled(static, each.view, witnesses)
                generated.append(each)
            if done == 1:  # nor may later guesses hide these first ones
                witnesses = [rendered_view(static, camera, pose) for pose in places] + aside
            self._progress("Looking beyond the frames", done, len(trips))
        return static, generated

    def _supervised(self, static: Splats, moving: Sequence[Splats], generated: Generated) -> Target:
        view, frame = generated
        mask = generation.to_supervise(joined([static, moving[frame]]), view)
        within = mask if self._settings.masked else None
        return Target(view, mask=within, part=1 + frame, weight=GENERATED_WEIGHT)


def _fronts(
    static: Splats, views: Sequence[View], footage: Footage
) -> tuple[list[View], list[Array]]:
    """The frames with the depth of what moves; and those regions, with all that `static` lacks."""
    fronts, masks = [], []
    for view, mask in zip(views, footage.masks, strict=True):
        rendered = rendered_view(static, view.camera, view.pose)
        masks.append(mask | tidied(unlikeness(view.rgb, rendered.rgb) > UNEXPLAINED_LEVELS))
        background = np.where(np.isfinite(rendered.depth), rendered.depth, view.depth)
        if footage.is_sensed:
            nearest = cv2.erode(background, np.ones((3, 3), np.uint8))
            fronts.append(replace(view, depth=np.minimum(view.depth, nearest / 1.01)))
        else:
            fronts.append(lifting.layered(view, masks[-1], background))
    return fronts, masks
