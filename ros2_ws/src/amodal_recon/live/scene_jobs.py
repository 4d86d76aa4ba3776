"""Keeps a robot's keyframes, and builds one scene at a time from them in the background."""

import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from amodal_recon.errors import InputError
from amodal_recon.live.keyframe_feed import Keyframe
from amodal_recon.live.settings import BuilderSettings
from amodal_recon.mapping.guesses import Answer, Guess
from amodal_recon.scene_pipeline.runs import Run
from amodal_recon.scenes.keyframes import Keyframes
from amodal_recon.sensors.frames import Frame

BUILDING, DONE, FAILED, CANCELLED = "building", "done", "failed", "cancelled"
TELL_EVERY_S = 0.5
PAUSE_S = 2.0  # without frames, which ends a video


class Status(NamedTuple):
    state: str
    message: str  # the stage, or the outcome
    done: int = 0
    total: int = 0


class _Cancelled(BaseException):
    """Passes through whatever handles a library's errors."""


class SceneJobs:
    """One thread calls it. The callbacks come from the build's own."""

    def __init__(
        self,
        settings: BuilderSettings,
        tell: Callable[[Status], None],
        send: Callable[[Answer], None],
    ) -> None:
        self._settings, self._tell, self._send = settings, tell, send
        self._epoch = self._world = ""
        self.keyframes = Keyframes(settings.keyframes)
        self.recent = deque[Frame](maxlen=settings.frames)
        self.status, self._told_s = Status("idle", "No scene has been asked for."), 0.0
        self._thread: threading.Thread | None = None
        self._is_cancelled = False

    def add(self, keyframe: Keyframe) -> None:
        if keyframe.epoch != self._epoch:  # the old poses are no longer the map's
            self._epoch, self._world = keyframe.epoch, keyframe.world
            self.keyframes = Keyframes(self._settings.keyframes)
            self.recent.clear()
        frame = keyframe.frame
        self.keyframes.add(frame)
        if self.recent and abs(frame.stamp_s - self.recent[-1].stamp_s) > PAUSE_S:
            self.recent.clear()
        last = self.recent[-1] if self.recent else None
        if not last or (frame.sensor == last.sensor and frame.stamp_s > last.stamp_s):
            self.recent.append(frame)

    def start(self, folder: Path, moving: bool) -> str:
        if self.status.state == BUILDING:
            raise InputError("A scene is being built: wait for it, or call cancel_scene.")
        frames = list(self.recent) if moving else self.keyframes.frames
        if len(frames) < 3:
            raise InputError(
                f"Only {len(frames)} keyframes have come, and a scene needs more: drive about with "
                "a colour camera that the mapper uses."
            )
        self._is_cancelled = False
        self._report(Status(BUILDING, "Starting"))
        job = Run(frames, self._world), self._epoch, folder, moving
        self._thread = threading.Thread(target=self._build, args=job)
        self._thread.start()
        return f"Building a scene of {len(frames)} frames in {folder}: follow scene_progress."

    def cancel(self) -> str:
        if self.status.state != BUILDING:
            raise InputError("No scene is being built.")
        self._is_cancelled = True
        return "The build is stopping."

    def stop(self) -> None:
        self._is_cancelled = True
        if self._thread:
            self._thread.join()

    def _report(self, status: Status) -> None:
        self.status, self._told_s = status, time.monotonic()
        self._tell(status)

    def _progress(self, stage: str, done: int, total: int) -> None:
        if self._is_cancelled:
            raise _Cancelled
        if stage != self.status.message or time.monotonic() > self._told_s + TELL_EVERY_S:
            self._report(Status(BUILDING, stage, done, total))

    def _make(self, run: Run, folder: Path, moving: bool) -> list[Guess]:
        # Only now, since torch would triple the memory of a node that mostly waits.
        from amodal_recon.scene_pipeline import footage, photos, videos
        from amodal_recon.scenes.meshing import as_guesses

        rest = "the robot", folder, self._settings, self._progress
        if moving:
            return as_guesses(videos.build_scene4d(footage.run_footage(run, rest[2]), *rest)[1])
        return as_guesses(photos.build_scene(run, *rest)[1])

    def _build(self, run: Run, epoch: str, folder: Path, moving: bool) -> None:
        try:
            for guess in self._make(run, folder, moving):
                self._send(Answer(epoch, guess))
            late = " The map has moved meanwhile, so it was not added." * (epoch != self._epoch)
            self._report(Status(DONE, f"Wrote {folder}.{late}", 1, 1))
        except _Cancelled:
            self._report(Status(CANCELLED, "The build was cancelled."))
        except (InputError, OSError) as error:
            self._report(Status(FAILED, str(error)))
        except Exception:
            self._report(
                Status(FAILED, f"An internal error; please report it: {traceback.format_exc()}")
            )
