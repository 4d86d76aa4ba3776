"""The mapper's loop: fuse what has come, publish what changed, then do a slice of slower work."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Protocol, TypeVar

from amodal_recon.errors import InputError
from amodal_recon.live.archive import Archive
from amodal_recon.live.grid_feed import GridFeed, Piece
from amodal_recon.live.inbox import Inbox
from amodal_recon.live.intake import Intake
from amodal_recon.live.keyframe_feed import Keyframe, KeyframeFeed
from amodal_recon.live.live_map import Epoch, LiveMap, OtherMap
from amodal_recon.live.mesh_feed import Batch, MeshFeed
from amodal_recon.live.requests import Request, Requests
from amodal_recon.live.settings import MapperSettings
from amodal_recon.live.tile_requests import TileRequest, TileRequests
from amodal_recon.mapping.copying import snapshot
from amodal_recon.mapping.fusion import nothing_in_range
from amodal_recon.mapping.guesses import Answer, Maker, write_guess
from amodal_recon.mapping.terrain import Survey
from amodal_recon.mapping.volume import State
from amodal_recon.sensors.frames import ColourFrame, Frame, Jump
from amodal_recon.sensors.tally import Tally

GRIDS_EVERY_S = 0.04
SURVEY_EVERY_S, SURVEY_SHARE = 0.25, 0.08  # of one core, at most
SLICE_S = 0.005
FIRST_POSE_M = 5.0  # a jump within this travel after loading says that all poses so far were wrong
Result = TypeVar("Result")
Job = Generator[bool | None, None, Result]  # yields True while it waits for another thread


class Outlet(Protocol):
    """Where results go. The flags say whether anyone listens."""

    wants_mesh: bool
    wants_windows: bool
    wants_views: bool
    wants_tiles: bool
    wants_keyframes: bool

    def send_grid(self, piece: Piece) -> None: ...
    def send_mesh(self, batch: Batch) -> None: ...
    def send_window(self, request: Request) -> None: ...
    def send_tile(self, request: TileRequest) -> None: ...
    def send_keyframe(self, keyframe: Keyframe) -> None: ...


class Engine:
    """One thread calls `step`. Others put letters in the inbox, and call `save`, `load` and
    `reset`, whose futures give a sentence or raise InputError."""

    def __init__(self, settings: MapperSettings, outlet: Outlet) -> None:
        self.settings, self._outlet = settings, outlet
        self.tally, self.inbox, self._archive = Tally(), Inbox(), Archive(settings)
        self.intake, self.map = Intake(settings, self.tally), LiveMap(settings)
        self.grid_feed, self.mesh_feed = GridFeed(settings), MeshFeed()
        self.requests, self.tile_requests = Requests(settings), TileRequests()
        self._keyframe_feed = KeyframeFeed()
        self.fused: Counter[str] = Counter()
        self.latencies_s: deque[float] = deque(maxlen=300)  # from arrival to the grids' publication
        self._unpublished_s: list[float] = []
        self._other: OtherMap | None = None
        self._loaded_from: Path | None = None
        self._stale, self._grids_s, self._survey_due_s = False, -math.inf, 0.0
        self._survey: tuple[Epoch, float, Future[Survey]] | None = None
        self._jobs: deque[tuple[Job[str], Future[str]]] = deque()
        self._background = ThreadPoolExecutor(2, "amodal-background")
        self._busy = False

    def step(self) -> None:
        letters = self.inbox.take(0 if self._busy else 0.02)
        for topic, kind, open_letter, _, arrived_s, clock_s in letters:
            try:
                message = open_letter()
            except InputError as error:
                self.tally.skip(topic, error)
                continue
            if isinstance(message, Answer):
                self._take_answer(message)
            elif isinstance(message, OtherMap):
                self._other, self._stale = message, True
            else:
                self._fuse(self.intake.add(topic, kind, message, arrived_s, clock_s))
        self._fuse(self.intake.release(time.monotonic()))
        self._publish_grids()
        if epoch := self.map.epoch:
            now_s, outlet = time.monotonic(), self._outlet
            self._survey_ground(epoch, now_s)
            if outlet.wants_windows and (
                request := self.requests.due(epoch, now_s, outlet.wants_views)
            ):
                outlet.send_window(request)
            if outlet.wants_tiles and self.map.has_lidar:
                revision = epoch.volume.revision
                if tile := self.tile_requests.due(epoch, now_s):
                    outlet.send_tile(tile)
                self._stale |= epoch.volume.revision != revision
            if outlet.wants_mesh and (batch := self.mesh_feed.due(epoch, now_s)):
                outlet.send_mesh(batch)
        self._work_on_jobs()

    def _fuse(self, frames: Iterator[Frame | Jump]) -> None:
        for frame in frames:
            self._stale = True
            if isinstance(frame, Jump):
                self._follow(frame)
                continue
            try:
                self._add(frame)
            except InputError as error:
                self.tally.skip(frame.sensor, error)
            self._publish_grids()

    def _add(self, frame: Frame) -> None:
        hits, wants_views = self.map.add(frame, self.intake.world), self._outlet.wants_views
        if isinstance(frame, ColourFrame) and not (wants_views or self._outlet.wants_keyframes):
            raise InputError(
                "it has no depth, so it needs the completer volfill or the scene builder."
            )
        if not (hits or isinstance(frame, ColourFrame)):
            raise nothing_in_range(frame, self.map.voxel_m, self.settings)
        self.fused[frame.sensor] += 1
        self._unpublished_s.append(frame.arrived_s)
        if wants_views and self.map.epoch:
            self.requests.note_frame(self.map.epoch, frame, time.monotonic())
        epoch = self.map.epoch if self._outlet.wants_keyframes else None
        if epoch and (keyframe := self._keyframe_feed.due(epoch, frame)):
            self._outlet.send_keyframe(keyframe)

    def _follow(self, jump: Jump) -> None:
        if self._loaded_from and self.map.travelled_m < FIRST_POSE_M and not jump.new_frame:
            self.tally.note("The first poses were wrong, so the map was loaded again.")
            self.load(self._loaded_from).add_done_callback(self._note_failure)
            return
        self.map.add(jump, self.intake.world)
        self.map.refresh()

    def _note_failure(self, outcome: Future[str]) -> None:
        if error := outcome.exception():
            self.tally.note(f"That failed, so the map has their marks: {error}")

    def _take_answer(self, answer: Answer) -> None:
        epoch = self.map.epoch
        if epoch and epoch.name == answer.epoch:
            write_guess(epoch.volume, answer.guess)
            self._stale = True
            if answer.guess.source == State.PREDICTED:
                self.requests.note_answer(time.monotonic())
            elif answer.guess.maker == Maker.USUAL:
                self.tile_requests.note_answer(answer.guess.region_m)

    def _publish_grids(self) -> None:
        now_s = time.monotonic()
        if now_s - self._grids_s < GRIDS_EVERY_S:
            return
        self._grids_s = now_s
        if self._stale:
            self._stale, self.map.other = False, self._other
            self.map.refresh()
        if (epoch := self.map.epoch) and epoch.keeper.canvas.box.area:
            for piece in self.grid_feed.due(epoch, time.monotonic):
                self._outlet.send_grid(piece)
        self.latencies_s.extend(time.monotonic() - at_s for at_s in self._unpublished_s)
        self._unpublished_s.clear()

    def _survey_ground(self, epoch: Epoch, now_s: float) -> None:
        """On another thread: over a lidar's whole view it takes longer than a scan."""
        if self._survey and self._survey[2].done():
            (surveyed, started_s, result), self._survey = self._survey, None
            done = result.result()
            self._survey_due_s = started_s + max(SURVEY_EVERY_S, done.cost_s / SURVEY_SHARE)
            if surveyed is epoch:
                epoch.keeper.terrain.accept(done)
                self._stale = True
        elif not self._survey and now_s >= self._survey_due_s:
            self._survey_due_s = now_s + SURVEY_EVERY_S
            if survey := epoch.keeper.terrain.start_survey():
                self._survey = epoch, now_s, self._background.submit(survey.run)

    def save(self, folder: Path) -> Future[str]:
        return self._queue(self._save(folder))

    def load(self, path: Path) -> Future[str]:
        return self._queue(self._load(path))

    def reset(self) -> Future[str]:
        return self._queue(self._reset())

    def finish_jobs(self) -> None:
        while self._jobs:
            self._work_on_jobs()
            time.sleep(0 if self._busy else SLICE_S)

    def _queue(self, job: Job[str]) -> Future[str]:
        outcome: Future[str] = Future()
        self._jobs.append((job, outcome))
        return outcome

    def _work_on_jobs(self) -> None:
        stop_s, self._busy = time.monotonic() + SLICE_S, bool(self._jobs)
        while self._busy and time.monotonic() < stop_s:
            job, outcome = self._jobs[0]
            try:
                self._busy = not next(job)
                continue
            except StopIteration as done:
                outcome.set_result(done.value)
            except Exception as error:  # whoever asked must hear of it, whatever it is
                outcome.set_exception(error)
            self._jobs.popleft()
            self._busy = bool(self._jobs)

    def _elsewhere(self, work: Callable[[], Result]) -> Job[Result]:
        result = self._background.submit(work)
        while not result.done():
            yield True
        return result.result()

    def _save(self, folder: Path) -> Job[str]:
        live = self.map
        live.refresh()
        if not (live.epoch and live.epoch.volume.block_count):
            raise InputError("The map is empty, so nothing was saved.")
        live.may_crop, copied = False, None
        try:
            while (epoch := live.epoch) is not copied:  # a jump may move what is half copied
                copy, copied = (yield from snapshot(epoch.volume)), epoch
        finally:
            live.may_crop = True
        return (yield from self._elsewhere(lambda: self._archive.save(copy, folder)))

    def _load(self, path: Path) -> Job[str]:
        self.map = yield from self._elsewhere(lambda: self._archive.load(path))
        self._loaded_from, self._stale = path, True
        return f"Loaded the map in {path}."

    def _reset(self) -> Job[str]:
        self.map, self._loaded_from, self._stale = self.map.emptied(), None, True
        self._archive.start_afresh()
        yield None
        return "The map is empty."
