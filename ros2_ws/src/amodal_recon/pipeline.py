"""The stages wired together: frames in; a completed map, its mesh and its grids out."""

import logging
import math
import time
from array import array
from itertools import chain

import numpy as np

from amodal_recon.completion.compact.completer import load_compact
from amodal_recon.completion.cores import window_centres
from amodal_recon.completion.fields import Completion, UnusableView
from amodal_recon.completion.prediction import Completer, predict
from amodal_recon.completion.views import KeyViews, View, view_centre
from amodal_recon.completion.window import read_window
from amodal_recon.errors import InputError
from amodal_recon.geometry import poses
from amodal_recon.geometry.meshes import Mesh
from amodal_recon.jit import Array, default_threads, for_each
from amodal_recon.mapping.fusion import fuse, suitable_voxel_m
from amodal_recon.mapping.grids import Grids, make_grids
from amodal_recon.mapping.guesses import Guess, forget_guesses, write_guess
from amodal_recon.mapping.meshing import Mesher
from amodal_recon.mapping.reposing import Correction
from amodal_recon.mapping.terrain import Terrain
from amodal_recon.mapping.volume import State, Volume
from amodal_recon.progress import Progress, no_progress
from amodal_recon.sensors.frames import Frame, Jump, ScanFrame
from amodal_recon.settings import Settings
from amodal_recon.surface.map_gaps import keys_by_distance, read_gaps


def load_completer(settings: Settings) -> Completer | None:
    if settings.completer == "none":
        return None
    if settings.completer == "compact":
        return load_compact(settings.weights)
    import torch

    from amodal_recon.completion.volfill.completer import load_volfill

    torch.set_num_threads(settings.threads or default_threads())
    return load_volfill(settings)


class Mapper:
    """Builds a map from frames, or goes on with a given one."""

    def __init__(
        self, settings: Settings | None = None, volume: Volume | None = None, log_poses: bool = True
    ) -> None:
        self.settings, self._log_poses = settings or Settings(), log_poses
        self._volume, self._mesher = volume, Mesher(self.settings.threads)
        self._trajectory = array("d")  # stamp, odometer and the pose's 16 numbers
        self._views = KeyViews(self.settings) if self.settings.completes_views else None
        self._main_sensor: str | None = None
        self.has_lidar = False  # whether a 3D one was fused
        if volume and self.settings.voxel_size not in (None, volume.voxel_m):
            raise InputError(f"The map has voxels of {volume.voxel_m:g} m: leave voxel_size out.")
        # A map from before is already right, so later jumps leave it where it is.
        self._settled_m = volume.start_new_run() if volume else -1.0

    @property
    def frame(self) -> str | None:
        """The name of the map's frame, once there is a map."""
        return self._volume.frame if self._volume else None

    @property
    def volume(self) -> Volume:
        if self._volume is None:
            raise InputError("The map is empty: add a frame first.")
        return self._volume

    def add(self, frame: Frame | Jump) -> int:
        """Returns the number of voxels in which a surface was seen."""
        if isinstance(frame, Jump):
            self._follow(frame)
            return 0
        if self._volume is None:
            self._volume = Volume(self.settings.voxel_size or suitable_voxel_m(frame))
        hits = fuse(self._volume, frame, self.settings)
        self.has_lidar |= isinstance(frame, ScanFrame) and frame.is_3d_lidar
        odometer_m = float(self._volume.blocks.odometer[0])
        if self._views:
            self._views.add(frame, odometer_m)
        if self._log_poses and self._main_sensor in (None, frame.sensor):
            self._main_sensor = frame.sensor
            self._trajectory.extend([frame.stamp_s, odometer_m, *frame.pose.flat])
        return hits

    def _follow(self, jump: Jump) -> None:
        if self._volume and self._volume.track:
            correction = Correction(self._volume, jump, self._settled_m)
            self._volume = correction.moved()
            if self._views:
                self._views.follow(correction)
            rows = np.frombuffer(self._trajectory).reshape(-1, 18)
            rows[:, 2:] = (correction.at(rows[:, 1]) @ rows[:, 2:].reshape(-1, 4, 4)).reshape(
                -1, 16
            )

    def fit(self, progress: Progress = no_progress) -> list[str]:
        """Fit surface in the gaps that a lidar left, in place of earlier fits, from the robot's
        path outwards until `fit_budget` is spent. Returns notices of what was left out."""
        from amodal_recon.accelerator import side_by_side
        from amodal_recon.surface.gap_fitter import GapFitter

        volume, terrain, fitter = self.volume, Terrain(self.volume, self.settings), GapFitter()
        keys, notices = keys_by_distance(terrain), []
        threads, deadline_s = self.settings.threads or default_threads(), math.inf
        for done in range(0, len(keys), 2 * threads):
            if time.monotonic() >= deadline_s:
                notices.append(f"Fitted {done} of {len(keys)} tiles: raise --fit-budget for more.")
                break
            progress("Fitting", done, len(keys))
            tiles = [read_gaps(terrain, key) for key in keys[done : done + 2 * threads]]
            for guess in side_by_side(fitter.fit, tiles, threads):
                write_guess(volume, guess)
            # From the end of the first few, which may have compiled kernels.
            deadline_s = min(deadline_s, time.monotonic() + self.settings.fit_budget)
        progress("Fitting", len(keys), len(keys))
        if fitter.diverged:
            notices.append(f"The fits of {fitter.diverged} tiles diverged, and were left out.")
        return notices

    def add_scene(self, frame: str, surface: Mesh) -> None:
        """The mesh of a metric scene, as fitted surface."""
        from amodal_recon.scenes.meshing import as_guesses

        if frame != self.volume.frame:
            raise InputError(
                f"The scene is in '{frame}' and the map in '{self.volume.frame}', which do not "
                "line up: build both with the same --world-frame or --poses."
            )
        for guess in as_guesses(surface):
            write_guess(self.volume, guess)

    def complete(self, completer: Completer, progress: Progress = no_progress) -> None:
        """Predict hidden surfaces over the whole map, in place of earlier predictions."""
        forget_guesses(self.volume, State.PREDICTED)
        jobs, faults, threads = self._windows(), [], self.settings.threads or default_threads()

        def guess_at(job: tuple[Array, View | None]) -> list[Guess]:
            try:
                return predict(read_window(self.volume, *job[0]), completer, job[1])
            except UnusableView as fault:
                faults.append(fault)
                return []

        step = 1 if self._views else 8 * threads  # one view fills the threads by itself
        for done in range(0, len(jobs), step):
            progress("Completing", done, len(jobs))
            part = jobs[done : done + step]
            answers = for_each(guess_at, part, min(threads, len(part)))
            for guess in chain.from_iterable(answers):
                write_guess(self.volume, guess)
        if faults and len(faults) == len(jobs):
            raise faults[0]
        if faults:
            logging.getLogger(__name__).warning("Part of the map was not completed. %s", faults[0])
        progress("Completing", len(jobs), len(jobs))

    def field(self, completer: Completer) -> Completion:
        """The completer's own answer for the middle of a small map."""
        centres_m, views = zip(*self._windows(), strict=True)
        return completer.complete(read_window(self.volume, *np.mean(centres_m, axis=0)), views[0])

    def _windows(self) -> list[tuple[Array, View | None]]:
        """Each one's centre, and the view to complete it from."""
        if not self._views:
            return [(centre_m, None) for centre_m in window_centres(self.volume, self.settings)]
        if not (views := self._views.by_core()):
            raise InputError(
                f"{self.settings.completer} completes a camera's images, and there is none with "
                "enough in range: use --completer compact."
            )
        terrain = Terrain(self.volume, self.settings)
        return [(view_centre(terrain, core, view), view) for core, view in views.items()]

    def mesh(self) -> Mesh:
        return self._mesher.mesh(self.volume)

    def grids(self) -> Grids:
        return make_grids(self.volume, self.settings)

    def trajectory(self) -> Array:
        """TUM rows of the first sensor's poses."""
        rows = np.array(self._trajectory).reshape(-1, 18)
        return np.c_[rows[:, 0], poses.to_rows(rows[:, 2:].reshape(-1, 4, 4))]
