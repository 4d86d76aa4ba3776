"""The three 2D grids, from the band that the robot occupies above the local ground."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from amodal_recon.errors import InputError
from amodal_recon.geometry.boxes import Box
from amodal_recon.jit import Array
from amodal_recon.mapping.band import UNKNOWN, read_band
from amodal_recon.mapping.canvas import Canvas
from amodal_recon.mapping.terrain import Terrain
from amodal_recon.mapping.volume import Volume
from amodal_recon.settings import Settings

NAMES = ("map", "completed_map", "risk")
MAX_CELLS = 1 << 30


@dataclass
class Grids:
    """int8 arrays, indexed (y, x), with row 0 at the lowest y."""

    origin_m: tuple[float, float]  # the corner of cell (0, 0)
    resolution_m: float
    map: Array
    completed_map: Array
    risk: Array

    def at(self, name: str, points_m: ArrayLike) -> Array:
        """The named grid's values at (N, 2 or more) world points; UNKNOWN outside it."""
        grid, points = getattr(self, name), np.array(points_m, float, ndmin=2)[:, :2]
        cells = np.floor((points - self.origin_m) / self.resolution_m)
        inside = np.all((cells >= 0) & (cells < grid.shape[::-1]), axis=1)
        values = np.full(len(points), UNKNOWN, np.int8)
        x, y = cells[inside].astype(int).T
        values[inside] = grid[y, x]
        return values

    def centres_m(self, chosen: Array) -> Array:
        """(N, 2) world positions of the cells in a mask."""
        return (np.argwhere(chosen)[:, ::-1] + 0.5) * self.resolution_m + self.origin_m


class GridKeeper:
    """Keeps the grids of one volume up to date, at the cost of what changed."""

    def __init__(self, volume: Volume, settings: Settings) -> None:
        self.terrain, self._settings = Terrain(volume, settings), settings
        self._radius = settings.robot_radius / volume.voxel_m
        self.canvas = Canvas(self._radius, settings.unknown_risk)
        self._top = 0.0

    @property
    def origin_m(self) -> tuple[float, float]:
        tile_m = 8 * self.terrain.volume.voxel_m
        return self.canvas.box.x0 * tile_m, self.canvas.box.y0 * tile_m

    def update(self) -> None:
        """Redraw what changed in the canvas, on the ground as it was last surveyed."""
        terrain, settings = self.terrain, self._settings
        terrain.follow()
        top = settings.robot_height * terrain.limits.metre
        if "robot_height" not in settings.model_fields_set:
            top = max(top, terrain.highest_mount_m * terrain.limits.metre + 2)
        if top > self._top + 0.25:
            self._top, terrain.redraw[:] = top, True
        tiles = np.flatnonzero(terrain.redraw)
        terrain.redraw[tiles] = False
        tiles = tiles[self.canvas.box.holds(terrain.tiles.cells[tiles])]
        if len(tiles):
            band = read_band(terrain, tiles, self._top, self._radius)
            self.canvas.paint(terrain.tiles.cells[tiles], band)

    def reframe(self, box: Box) -> None:
        """Give the grids another extent. The next update fills in what they gain."""
        self.terrain.redraw[~self.canvas.box.holds(self.terrain.tiles.cells)] = True
        self.canvas.reframe(box)

    def grids(self) -> Grids:
        """The canvas's own arrays, which later updates change."""
        self.canvas.refresh_risk()
        layers = (self.canvas.layers[name] for name in NAMES)
        return Grids(self.origin_m, self.terrain.volume.voxel_m, *layers)


def check_extent(width: float, height: float) -> None:
    """In cells."""
    if max(width * height, 64 * width, 64 * height) > MAX_CELLS:
        raise InputError(
            f"The map spans {width:,.0f} x {height:,.0f} cells, over the limit of {MAX_CELLS:,}: "
            "check the poses, raise --voxel-size, or map a part with --start and --duration."
        )


def make_grids(volume: Volume, settings: Settings) -> Grids:
    if not volume.block_count:
        raise InputError("The map is empty, so it has no grids.")
    box = Box.around(volume.blocks.cells[: volume.block_count])
    check_extent(8 * box.width, 8 * box.height)
    keeper = GridKeeper(volume, settings)
    keeper.reframe(box)
    keeper.update()
    return keeper.grids()
