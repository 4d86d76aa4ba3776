"""The piece of the map that a completer reads, and what it answers."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from amodal_recon.geometry.cells import MISSING, find
from amodal_recon.geometry.vectors import floor, scale, sub
from amodal_recon.jit import Array, Vector, kernel
from amodal_recon.mapping import blocks as b
from amodal_recon.mapping.volume import Volume
from amodal_recon.sensors.frames import ColourView

CELL_M = 0.08
SIDE, LEVELS = 64, 32
GROUND_LEVEL = 3.5  # cells from the window's bottom to the ground
TRUNCATION_M = 0.15


@dataclass
class Window:
    """Observed space, level with gravity, in cells indexed (y, x, z)."""

    corner_m: Array  # (3,) lowest corner
    occupied: Array  # (SIDE, SIDE, LEVELS) uint8: 1 where a surface was seen
    free: Array  # the same shape: how many of the cell's two halves were seen through

    def centres_m(self) -> Array:
        y, x, z = np.indices(self.free.shape)
        return self.corner_m + (np.stack([x, y, z], axis=-1) + 0.5) * CELL_M


@dataclass
class Completion:
    """Both are float32 in the window's cells."""

    distance_m: Array  # unsigned, at most TRUNCATION_M
    probability: Array  # that a surface passes through the cell or close by


class Completer(Protocol):
    def complete(self, window: Window, view: ColourView | None = None) -> Completion: ...


def read_window(volume: Volume, x_m: float, y_m: float, ground_z_m: float) -> Window:
    """The window centred on a point of the ground. Guesses count as unknown."""
    corner_m = np.array([x_m, y_m, ground_z_m]) - CELL_M * np.array(
        [SIDE / 2, SIDE / 2, GROUND_LEVEL]
    )
    occupied, free = np.zeros((2, SIDE, SIDE, LEVELS), np.uint8)
    x, y, z = volume.to_voxels(corner_m)[0]
    _read_occupied(volume.blocks, (x, y, z), CELL_M / volume.voxel_m, occupied)
    _read_free(volume.blocks, (x, y, z), CELL_M / volume.voxel_m, free)
    free[occupied > 0] = 0
    return Window(corner_m, occupied, free)


@kernel
def _read_occupied(blocks: b.Blocks, corner: Vector, cell: float, occupied: Array) -> None:
    low = b.block_cell(floor(corner))
    high = b.block_cell(
        floor((corner[0] + SIDE * cell, corner[1] + SIDE * cell, corner[2] + LEVELS * cell))
    )
    for k in range(low[2], high[2] + 1):
        for j in range(low[1], high[1] + 1):
            for i in range(low[0], high[0] + 1):
                block = find(blocks.table, (i, j, k))
                for layer in range(0 if block == MISSING else 8):
                    word = blocks.masks[block, b.OBSERVED, layer]
                    while word:
                        bit = b.lowest_bit(word)
                        word ^= 1 << bit
                        point = b.point_of(blocks, block, 64 * layer + bit)
                        x, y, z = floor(scale(sub(point, corner), 1 / cell))
                        if 0 <= x < SIDE and 0 <= y < SIDE and 0 <= z < LEVELS:
                            occupied[y, x, z] = 1


@kernel
def _read_free(blocks: b.Blocks, corner: Vector, cell: float, free: Array) -> None:
    """Two samples a cell, so that the thin sheet that a laser clears is not stepped over."""
    block, last = 0, (1 << 40, 0, 0)
    for y in range(SIDE):
        for x in range(SIDE):
            for half in range(2 * LEVELS):
                up = corner[2] + (half + 0.5) * cell / 2
                voxel = floor((corner[0] + (x + 0.5) * cell, corner[1] + (y + 0.5) * cell, up))
                if b.block_cell(voxel) != last:
                    last = b.block_cell(voxel)
                    block = find(blocks.table, last)
                if block != MISSING:
                    index = b.index_in_block(voxel)
                    free[y, x, half >> 1] += (
                        blocks.masks[block, b.FREE, index >> 6] >> (index & 63) & 1
                    )
