"""A map that is in use while it grows: its frame, its extent, and grids that keep up with it."""

import math
import secrets
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.geometry.boxes import Box
from amodal_recon.jit import Array
from amodal_recon.live.settings import MAX_CELLS, MapperSettings
from amodal_recon.mapping.copying import crop
from amodal_recon.mapping.grids import GridKeeper
from amodal_recon.mapping.surface_nets import CHUNK_BLOCKS
from amodal_recon.mapping.volume import Volume
from amodal_recon.pipeline import Mapper
from amodal_recon.sensors.frames import Frame, Jump


@dataclass(eq=False)
class OtherMap:
    """A grid from a map server or from SLAM."""

    frame: str
    origin_m: tuple[float, float]
    resolution_m: float
    free: Array  # bool, indexed (y, x)

    def tiles(self, voxel_m: float) -> Box:
        size_m = self.resolution_m * np.array(self.free.shape[::-1])
        low, high = np.rint(np.array([self.origin_m, size_m + self.origin_m]) / voxel_m).astype(int)
        return Box(*(low // 8).tolist(), *(-(-high // 8)).tolist())

    def free_in(self, tiles: Box, voxel_m: float) -> Array:
        """`free` in the cells of a box of tiles."""
        free = np.pad(self.free, 1)
        for axis, first, count in ((1, tiles.x0, tiles.width), (0, tiles.y0, tiles.height)):
            centres_m = (8 * first + np.arange(8 * count) + 0.5) * voxel_m
            cells = (centres_m - self.origin_m[1 - axis]) // self.resolution_m + 1
            free = free.take(cells.astype(int), axis, mode="clip")
        return free


class Epoch(NamedTuple):
    """A volume, until it is reset, loaded or re-posed."""

    name: str  # random, so that results from a bag or from an earlier run never match
    volume: Volume
    keeper: GridKeeper


class LiveMap:
    def __init__(self, settings: MapperSettings, volume: Volume | None = None) -> None:
        """A given volume that is not empty is kept in its frame, and never dropped."""
        self._settings, self._mapper = settings, Mapper(settings, volume, log_poses=False)
        self._given = bool(volume and volume.track)
        self._start_m = self._odometer_m() if self._given else 0.0
        self._world: str | None = None  # of the last frame fused
        self._epoch: Epoch | None = None
        self._extent, self._tiles_in_extent = Box(), 0
        self._charted: tuple[OtherMap | None, Box] | None = None
        self.other: OtherMap | None = None
        self.may_crop = True
        self.is_too_large = False

    @property
    def epoch(self) -> Epoch | None:
        """As of the last `refresh`; None before there is a map."""
        return self._epoch

    @property
    def voxel_m(self) -> float:
        return self._mapper.volume.voxel_m

    @property
    def has_lidar(self) -> bool:
        return self._mapper.has_lidar

    @property
    def travelled_m(self) -> float:
        """Since this map was given, if it was and frames have gone into it; else infinite."""
        return self._odometer_m() - self._start_m if self._given and self._world else math.inf

    def _odometer_m(self) -> float:
        return float(self._mapper.volume.blocks.odometer[0])

    def add(self, frame: Frame | Jump, world: str) -> int:
        """Returns the number of voxels in which a surface was seen."""
        mapper = self._mapper
        if isinstance(frame, Jump):
            if self._world and mapper.frame == self._world:
                mapper.add(frame)
                self._world = mapper.volume.frame = world
                if self._epoch and self._epoch.volume is mapper.volume:  # moved in place
                    self._epoch = self._epoch._replace(name=secrets.token_hex(8))
                    self._epoch.keeper.terrain.follow_new_track()
            return 0
        if mapper.frame not in (None, world):
            if self._given:
                raise InputError(
                    f"the loaded map is in '{mapper.frame}' but the robot is in '{world}': start "
                    "localisation, or set --world-frame, or call reset."
                )
            mapper = self._mapper = Mapper(self._settings, log_poses=False)
        try:
            return mapper.add(frame)
        finally:
            if mapper.frame:
                self._world = mapper.volume.frame = world

    def emptied(self) -> "LiveMap":
        """A new map, whose grids start blank where these are."""
        if not self._epoch:
            return LiveMap(self._settings)
        volume = Volume(self._epoch.volume.voxel_m)
        volume.frame = self._epoch.volume.frame
        empty = LiveMap(self._settings, volume)
        empty._begin(volume, self._epoch.keeper.canvas.box)
        return empty

    def refresh(self) -> None:
        """Bring the grids up to date."""
        if self._mapper.frame is None:
            return
        volume, epoch = self._mapper.volume, self._epoch
        if not epoch or epoch.volume is not volume:
            epoch = self._begin(volume, self._box_to_keep(volume))
        keeper, canvas = epoch.keeper, epoch.keeper.canvas
        other = self.other if self.other and self.other.frame == volume.frame else None
        if volume.track:
            keeper.terrain.follow()
            if self._settings.window:
                self._roll(epoch, self._settings.window)
            else:
                self._grow(epoch, other)
        if (other or self._charted) and self._charted != (other, canvas.box):
            free = other.free_in(canvas.box, volume.voxel_m) if other else False
            canvas.chart(np.broadcast_to(free, canvas.layers["charted"].shape))
            self._charted = (other, canvas.box) if other else None
        keeper.update()

    def _box_to_keep(self, volume: Volume) -> Box:
        """Each change of extent wipes Nav2's costmap, so the old one stays if it can."""
        old = self._epoch
        if not old or (old.volume.frame, old.volume.voxel_m) != (volume.frame, volume.voxel_m):
            return Box()
        box = old.keeper.canvas.box
        return box if (box & self._around_robot(volume, 1)).area else Box()

    def _begin(self, volume: Volume, box: Box) -> Epoch:
        self._epoch = Epoch(secrets.token_hex(8), volume, GridKeeper(volume, self._settings))
        self._epoch.keeper.reframe(box)
        self._extent, self._tiles_in_extent, self._charted = Box(), 0, None
        return self._epoch

    def _grow(self, epoch: Epoch, other: OtherMap | None) -> None:
        volume, tiles, box = epoch.volume, epoch.keeper.terrain.tiles, epoch.keeper.canvas.box
        self._extent |= Box.around(tiles.cells[self._tiles_in_extent :])
        self._tiles_in_extent, needed = tiles.count, self._extent | self._around_robot(volume, 1)
        margin = math.ceil(self._settings.grid_margin / (8 * volume.voxel_m))
        roomy = needed.padded(max(margin, max(needed.width, needed.height) // 4))
        if box.area and box | needed != box:  # only the sides that have to, and by a large step
            short = [(box | needed)[side] != box[side] for side in range(4)]
            box = Box(*(roomy[side] if short[side] else box[side] for side in range(4)))
        box = box if box.area else roomy
        box = box if 64 * box.area <= MAX_CELLS else epoch.keeper.canvas.box | needed
        if other and 64 * (box | other.tiles(volume.voxel_m)).area <= MAX_CELLS:
            box |= other.tiles(volume.voxel_m)
        self.is_too_large = 64 * box.area > MAX_CELLS
        if self.is_too_large:
            self._recentre(epoch, math.isqrt(MAX_CELLS) // 16)
        elif box != epoch.keeper.canvas.box:
            epoch.keeper.reframe(box)

    def _roll(self, epoch: Epoch, side_m: float) -> None:
        volume = epoch.volume
        side = min(math.ceil(side_m / (8 * volume.voxel_m)), math.isqrt(MAX_CELLS) // 8)
        if self.may_crop and self._recentre(epoch, side):
            box = epoch.keeper.canvas.box
            level = int(volume.track[-1].sensor_z // (8 * volume.voxel_m))
            crop(volume, box, range(level - box.width // 2, level + box.width // 2 + 1))
            epoch.keeper.terrain.follow_crop()

    def _recentre(self, epoch: Epoch, side: int) -> bool:
        """Move a square of about `side` tiles onto the robot, if that is far from its middle."""
        box = self._around_robot(epoch.volume, max(math.ceil(side / (2 * CHUNK_BLOCKS)), 3))
        old = epoch.keeper.canvas.box
        # Whole chunks, and at least two, so that a robot on a border does not move it to and fro.
        moved = max(abs(edge) for edge in np.subtract(box, old)) > max(side // 8, CHUNK_BLOCKS)
        if moved:
            epoch.keeper.reframe(box)
        return bool(moved)

    @staticmethod
    def _around_robot(volume: Volume, chunks: int) -> Box:
        """The tiles within so many mesh chunks of the chunk corner nearest to the robot."""
        chunk_m = 8 * CHUNK_BLOCKS * volume.voxel_m
        x, y = (round(at_m / chunk_m) for at_m in volume.track[-1][:2])
        return Box(
            *(CHUNK_BLOCKS * edge for edge in (x - chunks, y - chunks, x + chunks, y + chunks))
        )
