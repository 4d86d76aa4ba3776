"""What dataset folders have in common: stamped files, and a file of poses."""

from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.jit import Array
from amodal_recon.recordings import tables
from amodal_recon.recordings.paths import find_file
from amodal_recon.recordings.recording import FROM_FILE, ICP, STATIC, Recording
from amodal_recon.sensors.frames import Frame
from amodal_recon.sensors.streams import Topic
from amodal_recon.sensors.tally import Tally
from amodal_recon.sensors.transforms import PoseSeries
from amodal_recon.settings import Settings


class Folder(Recording):
    """One sensor's files, in order of time."""

    def __init__(self, kind: str, folder: Path, settings: Settings, tally: Tally) -> None:
        super().__init__(kind, tally)
        self._folder, self._settings = folder, settings
        self._stamps_s: Array = np.empty(0)
        self._files: list[Path] = []
        self._series: PoseSeries | None = None
        self._world = FROM_FILE
        given = Path(settings.poses) if settings.poses not in (None, STATIC, ICP) else None
        own = None if settings.poses else find_file(folder, "groundtruth.txt", "poses.txt")
        self._pose_file = given or own

    @property
    def world(self) -> str:
        return self._world

    def _describe(self, name: str, content: str) -> None:
        self.survey.topics.insert(0, Topic(name, content, len(self._files)))
        self.survey.uses[name] = "fused"
        self.survey.duration_s = float(np.ptp(self._stamps_s))
        self.survey.frames = len(self._chosen())
        if self._pose_file:
            self.survey.poses = f"the file {self._pose_file}"
        elif self._settings.poses == STATIC:
            self.survey.poses = "none: the sensor stood still"
            self._world, self._needs_levelling = STATIC, True

    def _use_poses(self, stamps_s: Array | None, rows: Array) -> None:
        assert self._pose_file
        if stamps_s is None and len(rows) != len(self._files):
            raise InputError(
                f"{self._pose_file} has {len(rows)} poses for {len(self._files)} frames, and "
                "there are no timestamps to match them by."
            )
        stamps_s = self._stamps_s if stamps_s is None else stamps_s
        self._series = tables.as_series(self._pose_file, stamps_s, rows)
        if len(chosen := self._chosen()):  # a stray pose or two may belong to no frame
            first_s, last_s = self._stamps_s[chosen[[0, -1]]]
            used = (stamps_s >= first_s) & (stamps_s <= last_s) & np.isfinite(rows[:, 0])
            if used.any():
                low, high = np.quantile(rows[used, :2], (0.01, 0.99), axis=0)
                self.survey.span_m = tuple(high - low)

    def _poses_at(self, stamps_s: Array) -> Array:
        return (
            self._series.at(stamps_s) if self._series else np.tile(np.eye(4), (len(stamps_s), 1, 1))
        )

    def _chosen(self) -> Array:
        elapsed_s = self._stamps_s - self._stamps_s[0] - self._settings.start
        return np.flatnonzero((elapsed_s >= 0) & (elapsed_s <= (self._settings.duration or np.inf)))

    @abstractmethod
    def _frame(self, file: Path, stamp_s: float) -> Frame: ...

    def _read(self) -> Iterator[Frame]:
        for i in self._chosen():
            try:
                yield self._frame(self._files[i], float(self._stamps_s[i]))
            except InputError as error:
                self.tally.skip(self._files[i].name, error)
