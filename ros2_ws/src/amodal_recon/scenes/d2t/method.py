"""D2T from coarse views on; start here."""

from collections.abc import Sequence
from functools import partial

from amodal_recon.jit import Array
from amodal_recon.priors.choice import Priors
from amodal_recon.priors.views import View, neighbours
from amodal_recon.progress import Progress
from amodal_recon.scenes.checkpoints import Checkpoint
from amodal_recon.scenes.d2t.depth_alignment import with_aligned_depth, without_fringes
from amodal_recon.scenes.d2t.pseudo_views import pseudo_poses, pseudo_view
from amodal_recon.scenes.generation import generate, wide_camera, with_holes_filled
from amodal_recon.scenes.splats.aligning import look, rendered_view
from amodal_recon.scenes.splats.model import Splats, joined
from amodal_recon.scenes.splats.seeding import seed, seed_views
from amodal_recon.scenes.splats.training import Target, Trainer
from amodal_recon.settings import SceneSettings

COARSE, FINE = "coarse", "fine"
WITNESSES = 6
COARSE_SHARE = 0.3  # of the steps


class D2t:
    def __init__(
        self,
        priors: Priors,
        settings: SceneSettings,
        checkpoint: Checkpoint,
        progress: Progress,
    ) -> None:
        self._priors, self._settings = priors, settings
        self._checkpoint, self._progress = checkpoint, progress

    def build(self, views: Sequence[View], is_measured: bool = False) -> tuple[Splats, list[View]]:
        """The splats, and the views with their refined poses."""
        settings, steps = self._settings, self._settings.steps or 120 + 40 * len(views)
        coarse_steps = round(COARSE_SHARE * steps)
        if settings.depth_alignment:
            views = [
                with_aligned_depth(view, self._priors.relative_depth(view), is_measured)
                for view in views
            ]
        if is_measured:
            views = list(map(without_fringes, views))
        splats, spacing = seed_views(views, settings.splats)
        splats, views = self._train(COARSE, splats, views, [], coarse_steps)
        made_up = self._pseudo_views(views) if settings.pseudo_views else []
        for view in made_up:
            splats = _with_holes_filled(splats, view, spacing)
        if settings.pseudo_views:
            splats = self._with_surroundings(splats, views, made_up[2::3])
        return self._train(FINE, splats, views, made_up, steps - coarse_steps)

    def _pseudo_views(self, views: Sequence[View]) -> list[View]:
        path, found = pseudo_poses(views), []
        inpaint, clean = self._priors.inpaint, self._settings.mask_cleaning
        for done, pose in enumerate(path, 1):
            found.append(pseudo_view(views, views[0].camera, pose, inpaint, clean))
            self._progress("Making pseudo views", done, len(path))
        return [view for view in found if view]

    def _with_surroundings(
        self, splats: Splats, views: Sequence[View], more: Sequence[View]
    ) -> Splats:
        """A render from near a photo's pose would otherwise have black edges."""

        def inpaint(warps: Sequence[View]) -> list[Array]:
            return [self._priors.inpaint(warp.rgb, warp.depth) for warp in warps]

        small = [rendered_view(splats, view.reduced(4).camera, view.pose) for view in views]
        for view in (*views, *more):
            camera = wide_camera(view.camera)
            near = neighbours(view.pose, view.typical_depth, small, WITNESSES)
            for wide, _ in generate([splats], [0], view.pose[None], camera, inpaint):
                splats = with_holes_filled(splats, wide, near)
        return splats

    def _train(
        self, stage: str, splats: Splats, views: Sequence[View], made_up: Sequence[View], steps: int
    ) -> tuple[Splats, list[View]]:
        real = [Target(view, with_depth=True) for view in views]
        trainer = Trainer([splats], real, self._settings.refine_poses)
        pseudo, advance = list(map(Target, made_up)), partial(self._progress, f"Fitting, {stage}")
        trainer.fit(pseudo, steps, self._checkpoint, stage, advance)
        return trainer.parts()[0], [target.refined() for target in real]


def _with_holes_filled(splats: Splats, view: View, spacing: float) -> Splats:
    """Where a pseudo view shows what no photo did, there is nothing yet to carry its colours."""
    view = view.reduced(2 * spacing)
    is_hole = look(splats, view.camera, view.pose).alpha.cpu().numpy() < 0.8
    return joined([splats, seed(view, is_hole, like=splats)])
