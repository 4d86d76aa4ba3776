"""The ground and its barriers for every tile of a map, surveyed again where the map changes."""

import math
import time

import numpy as np

from amodal_recon.geometry.boxes import Box
from amodal_recon.jit import Array, kernel
from amodal_recon.mapping import ground as g
from amodal_recon.mapping.barriers import MAX_SHADOW_M, find_barriers
from amodal_recon.mapping.columns import columns_of
from amodal_recon.mapping.tiles import Tiles, with_room
from amodal_recon.mapping.volume import Volume, Waypoint
from amodal_recon.settings import Settings

MARGIN_M = 2.0  # around a change, within which the ground is grown anew
_BY_COLUMN: dict[str, tuple[type, tuple[int, ...]]] = {
    "height": (np.float32, ()),
    "gap": (np.int16, ()),
    "slack": (np.float32, ()),
    "anchors": (np.float32, (5,)),
    "barrier": (bool, ()),
}
_BY_TILE = ("redraw", "resurvey", "has_drop")


class Survey:
    """Works on a copy of some tiles, so `run` may go on beside fusion.

    The ground grows into them from the track, and from `rim`, whose ground is taken as it is.
    """

    def __init__(self, terrain: "Terrain", tiles: Array, rim: Array) -> None:
        both, self._inner = np.r_[tiles, rim], 64 * len(tiles)
        self.cells, self.start = terrain.tiles.cells[tiles], terrain.start
        self._columns = columns_of(terrain.volume, terrain.tiles, both)
        self._first, self._track_m = terrain.volume.track[:1], terrain.track_over(tiles)
        height, gap, slack, anchors = (terrain.of(name, both) for name in g.Ground._fields[:4])
        height[: self._inner] = slack[: self._inner] = anchors[: self._inner] = 0
        gap[: self._inner] = g.UNREACHED
        self._ground = g.Ground(height, gap, slack, anchors, terrain.limits)
        self.found: dict[str, Array] = {}
        self.cost_s = 0.0

    def run(self) -> "Survey":
        columns, ground, inner = self._columns, self._ground, self._inner
        started_s = time.perf_counter()
        if self._first:
            if self.start.evidence < math.inf:
                start = g.find_start(self._first[0], columns, ground.limits)
                self.start = start if start.evidence > self.start.evidence else self.start
            rim_height = ground.height[inner:].copy()
            g.grow_ground(columns, ground, self._track_m, self.start)
            ground.height[inner:] = rim_height
        barrier, drop = find_barriers(columns, ground)
        for name, values in zip(_BY_COLUMN, (*ground[:4], barrier), strict=True):
            self.found[name] = values[:inner].reshape(-1, 64, *values.shape[1:])
        self.found["has_drop"] = np.asarray(drop[:inner].reshape(-1, 64).any(axis=1))
        self.cost_s = time.perf_counter() - started_s
        return self


class Terrain:
    """Heights are in voxels. `start_survey` and `accept` keep them up to date."""

    def __init__(self, volume: Volume, settings: Settings) -> None:
        self.volume, self.limits = volume, g.limits_of(settings, volume.voxel_m)
        self.tiles, self.start = Tiles(volume), g.Start(0, 0, -1)
        self.highest_mount_m = -math.inf  # of a sensor over the base frame
        self._stored: dict[str, Array] = {
            **{name: np.zeros((0, 64, *shape), kind) for name, (kind, shape) in _BY_COLUMN.items()},
            **{name: np.zeros(0, bool) for name in _BY_TILE},
        }
        self._track_m = np.empty((0, len(Waypoint._fields)))
        self._waypoints, self._surveyed, self._revision = 0, 0, volume.revision
        self.follow()

    @property
    def redraw(self) -> Array:
        """A mask of the tiles whose voxels or ground changed, for its reader to clear."""
        return self._stored["redraw"][: self.tiles.count]

    def of(self, name: str, tiles: Array) -> Array:
        """A copy of a field of Ground, or of `barrier`, for the columns of these tiles."""
        return self._stored[name][tiles].reshape(-1, *_BY_COLUMN[name][1])

    def track_over(self, tiles: Array) -> Array:
        """The rows of the track in and around these tiles."""
        box = Box.around(self.tiles.cells[tiles]).padded(math.ceil(self.limits.metre / 4))
        track_m, tile_m = self._track_m[: self._waypoints], 8 / self.limits.metre
        rows = np.empty(len(track_m), np.int64)
        x0, y0, x1, y1 = (edge * tile_m for edge in box)
        return track_m[rows[: _list_within(track_m, x0, y0, x1, y1, rows)]]

    def heights_at(self, places: Array) -> Array:
        """The ground under (N, 2) places in voxels; -inf where it is not known."""
        x, y = np.floor(places).astype(np.int32).T
        tiles, columns = self.tiles.find(np.c_[x >> 3, y >> 3, 0 * x]), 8 * (y & 7) + (x & 7)
        height, gap = (self._stored[name][tiles, columns] for name in ("height", "gap"))
        return np.where((tiles >= 0) & (gap < g.UNREACHED), height, -np.inf)

    def nearest_sensor_m(self, point_m: Array) -> Array:
        """Of the places where the sensor has been."""
        sensors_m = self._track_m[: self._waypoints, :3]
        return sensors_m[np.square(sensors_m - point_m).sum(axis=1).argmin()]

    def follow(self) -> None:
        """Note what changed in the volume, and survey the tiles that are new."""
        volume, stored = self.volume, self._stored
        if volume.revision == self._revision and self._surveyed and self._waypoints:
            return
        known = max(self._waypoints - 1, 0)  # the last one can still change
        rows = np.reshape(volume.track[known:], (-1, len(Waypoint._fields)))
        self._waypoints = len(volume.track)
        self._track_m = with_room(self._track_m, self._waypoints)
        self._track_m[known : self._waypoints] = rows
        self.highest_mount_m = np.fmax.reduce(rows[:, 2] - rows[:, 3], initial=self.highest_mount_m)
        self.tiles.extend()
        for name, values in stored.items():
            stored[name] = with_room(values, self.tiles.count)
        for revisions in (volume.blocks.changed, volume.blocks.sensed):
            tiles = self.tiles.of_blocks(volume.blocks_since(self._revision, revisions))
            stored["redraw"][tiles] = stored["resurvey"][tiles] = True
        new = np.arange(self._surveyed, self.tiles.count)
        self._surveyed, self._revision = self.tiles.count, volume.revision
        if len(new):
            stored["redraw"][new] = True
            self.accept(Survey(self, new, self.tiles.around(new, 1)).run())

    def start_survey(self) -> Survey | None:
        """Of the places that changed since the last one began, if any."""
        self.follow()
        tiles, count, metre = self.tiles, self.tiles.count, self.limits.metre
        changed = np.flatnonzero(self._stored["resurvey"][:count])
        if not len(changed):
            return None
        self._stored["resurvey"][changed] = False
        region = np.r_[changed, tiles.around(changed, math.ceil(MARGIN_M * metre / 8))]
        # A drop outside the region can cast its shadow into it.
        drops = np.flatnonzero(self._stored["has_drop"][:count])
        reach = Box.around(tiles.cells[region]).padded(math.ceil(MAX_SHADOW_M * metre / 8))
        drops = np.setdiff1d(drops[reach.holds(tiles.cells[drops])], region)
        return Survey(self, region, np.union1d(tiles.around(region, 1), drops))

    def accept(self, survey: Survey) -> None:
        stored, tiles = self._stored, self.tiles.find(survey.cells)
        there = np.flatnonzero(tiles >= 0) if np.any(tiles < 0) else slice(None)  # or cropped since
        found, tiles = {name: values[there] for name, values in survey.found.items()}, tiles[there]
        for name in ("height", "gap", "barrier"):
            stored["redraw"][tiles] |= (stored[name][tiles] != found[name]).any(axis=1)
        for name, values in found.items():
            stored[name][tiles] = values
        if survey.start.evidence > self.start.evidence:
            if self.start.evidence >= 0 and abs(survey.start.level - self.start.level) > 0.5:
                stored["resurvey"][: self.tiles.count] = True
            self.start = survey.start

    def follow_crop(self) -> None:
        """After the volume was cropped, with a call of `follow` just before that."""
        old, self.tiles = self.tiles, Tiles(self.volume)
        kept = old.find(self.tiles.cells)
        self._stored = {name: values[kept] for name, values in self._stored.items()}
        self._surveyed = self.tiles.count
        self.follow_new_track()

    def follow_new_track(self) -> None:
        """After waypoints were moved or dropped."""
        self._waypoints = 0
        self.follow()


@kernel
def _list_within(track_m: Array, x0: float, y0: float, x1: float, y1: float, rows: Array) -> int:
    count = 0
    for i in range(len(track_m)):
        rows[count] = i
        count += x0 <= track_m[i, 0] < x1 and y0 <= track_m[i, 1] < y1
    return count
