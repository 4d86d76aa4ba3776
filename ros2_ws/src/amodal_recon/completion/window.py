"""The piece of the map that a completer reads."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from amodal_recon.completion.fields import Lattice
from amodal_recon.geometry import poses
from amodal_recon.geometry.cells import MISSING, find
from amodal_recon.geometry.vectors import floor, row, scale, sub, unit
from amodal_recon.jit import Array, Vector, kernel
from amodal_recon.mapping import blocks as b
from amodal_recon.mapping.volume import Volume

CELL_M = 0.08
SIDE, LEVELS = 64, 32
GROUND_LEVEL = 3.5  # cells from the window's bottom to the ground
TRUNCATION_M = 0.15
HEADINGS = 180  # in a quarter turn


@dataclass
class Window:
    """Observed space, level with gravity and square to its walls, in cells indexed (y, x, z)."""

    centre_m: Array  # (3,) on the ground
    yaw_rad: float
    occupied: Array  # (SIDE, SIDE, LEVELS) uint8: 1 where a surface was seen
    free: Array  # the same shape: how many of the cell's two halves were seen through

    @property
    def lattice(self) -> Lattice:
        pose = poses.from_angles(self.centre_m, self.yaw_rad)
        corner_m = poses.transform(pose, -CELL_M * np.array([SIDE / 2, SIDE / 2, GROUND_LEVEL]))
        return Lattice(corner_m, pose[:3, :3].T[[1, 0, 2]], CELL_M, self.free.shape)


def read_window(volume: Volume, x_m: float, y_m: float, ground_z_m: float) -> Window:
    """The window centred on a point of the ground. Guesses count as unknown."""
    centre_m, cell = np.array([x_m, y_m, ground_z_m]), CELL_M / volume.voxel_m
    occupied, free = np.zeros((2, SIDE, SIDE, LEVELS), np.uint8)
    x, y, z = volume.to_voxels(centre_m)[0]
    foot, votes = (x, y, z - GROUND_LEVEL * cell), np.zeros(HEADINGS)
    _read_occupied(volume.blocks, foot, cell, 0.0, occupied, votes)
    # A small network follows walls much further along its axes than across them.
    heading = gaussian_filter1d(votes, HEADINGS / 18, mode="wrap").argmax()
    yaw_rad = ((heading / HEADINGS + 0.5) % 1 - 0.5) * math.pi / 2
    occupied[:] = 0
    _read_occupied(volume.blocks, foot, cell, yaw_rad, occupied, votes)
    _read_free(volume.blocks, foot, cell, yaw_rad, free)
    free[occupied > 0] = 0
    return Window(centre_m, yaw_rad, occupied, free)


@kernel
def _read_occupied(
    blocks: b.Blocks, foot: Vector, cell: float, yaw: float, occupied: Array, votes: Array
) -> None:
    """`foot` is the middle of the window's bottom. Upright surfaces vote on their heading."""
    cos, sin = math.cos(yaw), math.sin(yaw)
    reach = SIDE / 2 * cell * (abs(cos) + abs(sin))
    low = b.block_cell(floor((foot[0] - reach, foot[1] - reach, foot[2])))
    high = b.block_cell(floor((foot[0] + reach, foot[1] + reach, foot[2] + LEVELS * cell)))
    for k in range(low[2], high[2] + 1):
        for j in range(low[1], high[1] + 1):
            for i in range(low[0], high[0] + 1):
                block = find(blocks.table, (i, j, k))
                for layer in range(0 if block == MISSING else 8):
                    word = blocks.masks[block, b.OBSERVED, layer]
                    while word:
                        index = 64 * layer + b.lowest_bit(word)
                        word ^= 1 << (index & 63)
                        u, v, w = scale(sub(b.point_of(blocks, block, index), foot), 1 / cell)
                        x, y, z = floor((cos * u + sin * v, cos * v - sin * u, w))
                        x, y = x + SIDE // 2, y + SIDE // 2
                        if not (0 <= x < SIDE and 0 <= y < SIDE and 0 <= z < LEVELS):
                            continue
                        occupied[y, x, z] = 1
                        slot = b.slot_of(blocks, block, index)
                        nx, ny, _ = unit(row(blocks.surfels, slot, b.NORMAL))
                        if nx * nx + ny * ny > 0.75:
                            votes[
                                round(math.atan2(ny, nx) * 2 / math.pi * HEADINGS) % HEADINGS
                            ] += 1


@kernel
def _read_free(blocks: b.Blocks, foot: Vector, cell: float, yaw: float, free: Array) -> None:
    """Two samples a cell, so that the thin sheet that a laser clears is not stepped over."""
    block, last, cos, sin = 0, (1 << 40, 0, 0), math.cos(yaw), math.sin(yaw)
    for y in range(SIDE):
        for x in range(SIDE):
            u, v = (x + 0.5 - SIDE / 2) * cell, (y + 0.5 - SIDE / 2) * cell
            east, north = foot[0] + cos * u - sin * v, foot[1] + sin * u + cos * v
            for half in range(2 * LEVELS):
                voxel = floor((east, north, foot[2] + (half + 0.5) * cell / 2))
                if b.block_cell(voxel) != last:
                    last = b.block_cell(voxel)
                    block = find(blocks.table, last)
                if block != MISSING:
                    index = b.index_in_block(voxel)
                    free[y, x, half >> 1] += (
                        blocks.masks[block, b.FREE, index >> 6] >> (index & 63) & 1
                    )
