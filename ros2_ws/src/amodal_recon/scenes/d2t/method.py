"""D2T from coarse views on; start here."""

import time
from collections.abc import Sequence

import numpy as np

from amodal_recon.priors.choice import Priors
from amodal_recon.priors.views import View
from amodal_recon.progress import Progress
from amodal_recon.scenes.checkpoints import Checkpoint
from amodal_recon.scenes.d2t.depth_alignment import with_aligned_depth
from amodal_recon.scenes.d2t.pseudo_views import pseudo_poses, pseudo_view
from amodal_recon.scenes.splats.aligning import look
from amodal_recon.scenes.splats.model import Splats, joined
from amodal_recon.scenes.splats.seeding import seed, seed_views
from amodal_recon.scenes.splats.training import Target, Trainer
from amodal_recon.settings import SceneSettings

COARSE, FINE = "coarse", "fine"
COARSE_SHARE = 0.3  # of the steps
PSEUDO_WEIGHT = 0.3
KEEP_EVERY_S = 20.0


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

    def build(self, views: Sequence[View]) -> tuple[Splats, list[View]]:
        """The splats, and the views with their refined poses."""
        settings, coarse_steps = self._settings, round(COARSE_SHARE * self._settings.steps)
        if settings.depth_alignment:
            views = [with_aligned_depth(view, self._priors.relative_depth(view)) for view in views]
        splats, spacing = seed_views(views, settings.splats)
        splats, views = self._train(COARSE, splats, views, [], coarse_steps)
        made_up = self._pseudo_views(views) if settings.pseudo_views else []
        for view in made_up:
            splats = _with_holes_filled(splats, view, spacing)
        return self._train(FINE, splats, views, made_up, settings.steps - coarse_steps)

    def _pseudo_views(self, views: Sequence[View]) -> list[View]:
        path, found = pseudo_poses(views), []
        inpaint, clean = self._priors.inpaint, self._settings.mask_cleaning
        for done, pose in enumerate(path, 1):
            found.append(pseudo_view(views, views[0].camera, pose, inpaint, clean))
            self._progress("Making pseudo views", done, len(path))
        return [view for view in found if view]

    def _train(
        self, stage: str, splats: Splats, views: Sequence[View], made_up: Sequence[View], steps: int
    ) -> tuple[Splats, list[View]]:
        real = [Target(view, with_depth=True) for view in views]
        pseudo = [Target(view, with_depth=False) for view in made_up]
        trainer = Trainer(splats, real, self._settings.refine_poses)
        state = self._checkpoint.get(stage)
        first, kept_s = int(state.pop("step", 0)), time.monotonic()
        trainer.restore(state)
        for step in range(first, steps):
            batch = [(_in_turn(real, step), 1.0)]
            if pseudo:
                batch.append((_in_turn(pseudo, step), PSEUDO_WEIGHT))
            trainer.step(batch, step / steps)
            if step + 1 == steps or time.monotonic() > kept_s + KEEP_EVERY_S:
                self._checkpoint.keep(stage, trainer.state() | {"step": np.array(step + 1)})
                kept_s = time.monotonic()
            self._progress(f"Fitting splats, {stage}", step + 1, steps)
        return trainer.splats().to(splats.means.device), [target.refined() for target in real]


def _in_turn(targets: Sequence[Target], step: int) -> Target:
    """Each once in a round, in an order that depends on the round alone."""
    rounds, place = divmod(step, len(targets))
    return targets[np.random.default_rng(rounds).permutation(len(targets))[place]]


def _with_holes_filled(splats: Splats, view: View, spacing: float) -> Splats:
    """Where a pseudo view shows what no photo did, there is nothing yet to carry its colours."""
    view = view.reduced(2 * spacing)
    is_hole = look(splats, view.camera, view.pose).alpha.cpu().numpy() < 0.8
    return joined([splats, seed(view, is_hole)])
