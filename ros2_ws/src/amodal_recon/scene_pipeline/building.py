"""What the builds of still and of moving scenes share."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from amodal_recon.export.ply import write_mesh
from amodal_recon.export.report import SceneReport
from amodal_recon.export.scene_folder import write_scene
from amodal_recon.geometry.meshes import Mesh
from amodal_recon.jit import default_threads
from amodal_recon.priors.views import View
from amodal_recon.scenes.checkpoints import Checkpoint
from amodal_recon.scenes.scene import Scene
from amodal_recon.scenes.splats.aligning import fit_psnr
from amodal_recon.settings import SceneSettings, VideoSettings

STAGES = "geometry", "splats", "writing"


class Build:
    def __init__(
        self,
        output: Path,
        settings: SceneSettings | VideoSettings,
        priors: dict[str, str],
        inputs: Sequence[Any],
    ) -> None:
        self._settings, self._priors, self._marks = settings, priors, [time.perf_counter()]
        self.threads = settings.threads or default_threads()
        torch.set_num_threads(self.threads)
        described = settings.model_dump_json(exclude={"threads"}), *priors.values()
        self.checkpoint = Checkpoint(output, described, inputs)

    def end_stage(self) -> None:
        self._marks.append(time.perf_counter())

    def write(
        self, scene: Scene, mesh: Mesh, views: Sequence[View], folder: Path, **facts: Any
    ) -> SceneReport:
        """`facts` are the report's `source`, `is_metric` and `notices`."""
        write_scene(scene, folder)
        write_mesh(mesh, folder / "mesh.ply")
        psnr = [fit_psnr(scene.at(t), view) for t, view in zip(scene.stamps_s, views, strict=True)]
        moving = [each for clip in scene.clips for each in clip.moving]
        self.end_stage()
        report = SceneReport(
            priors=self._priors,
            frame=scene.frame,
            views=[view.name for view in views],
            splats=sum(len(each.means) for each in (scene.splats, *moving)),
            psnr=psnr,
            seconds=dict(zip(STAGES, np.diff(self._marks).round(3).tolist(), strict=True)),
            settings=self._settings.model_dump(mode="json", include={*self._settings.own_names()}),
            **facts,
        )
        report.notices += self.checkpoint.notices
        report.write(folder / "report.json")
        return report
