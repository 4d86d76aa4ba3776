"""The map from above: its columns of voxels, in tiles of 8 x 8, with their surfels."""

from typing import NamedTuple

import numpy as np

from amodal_recon.geometry.cells import MISSING, find, number_cells
from amodal_recon.jit import Array, inline, kernel
from amodal_recon.mapping import blocks as b
from amodal_recon.mapping.tiles import Tiles
from amodal_recon.mapping.volume import Volume

HEIGHT, SLOPE_X, SLOPE_Y, SOURCE, STRENGTH, WEIGHT = range(6)  # columns of `surfels`


class Columns(NamedTuple):
    """A copy of some tiles. Column 64 t + 8 y + x is cell (x, y) of tile t; lengths are voxels."""

    table: Array  # (tile x, tile y, 0) -> tile
    tiles: Array  # (T, 3) int32
    starts: Array  # (64 T + 1,) into `surfels`
    surfels: Array  # (N, 6) float32; slopes are infinite for what does not face up
    lowest_free: Array  # (64 T,) float32 top of the lowest free voxel; infinite for none


def columns_of(volume: Volume, index: Tiles, tiles: Array) -> Columns:
    cells, stacks = index.cells[tiles], index.stacks(tiles)
    starts = np.zeros(64 * len(tiles) + 1, np.int64)
    lowest_free = np.full(64 * len(tiles), np.inf, np.float32)
    _count(volume.blocks, *stacks, starts, lowest_free)
    np.cumsum(starts, out=starts)
    surfels = np.empty((starts[-1], 6), np.float32)
    _fill(volume.blocks, *stacks, starts, surfels)
    return Columns(number_cells(cells)[0], cells, starts, surfels, lowest_free)


def tiles_of(columns: Columns, surfels: Array) -> Array:
    """The tile of each of these rows of `columns.surfels`."""
    return (np.searchsorted(columns.starts, surfels, "right") - 1) >> 6


@inline
def place_of(columns: Columns, column: int) -> tuple[int, int]:
    tile = column >> 6
    return 8 * columns.tiles[tile, 0] + (column & 7), 8 * columns.tiles[tile, 1] + (column >> 3 & 7)


@inline
def column_at(columns: Columns, x: int, y: int) -> int:
    tile = find(columns.table, (x >> 3, y >> 3, 0))
    return MISSING if tile == MISSING else 64 * tile + 8 * (y & 7) + (x & 7)


@inline
def beside(columns: Columns, column: int, dx: int, dy: int) -> int:
    if 0 <= (column & 7) + dx < 8 and 0 <= (column >> 3 & 7) + dy < 8:
        return column + 8 * dy + dx
    x, y = place_of(columns, column)
    return column_at(columns, x + dx, y + dy)


@kernel
def _count(blocks: b.Blocks, stacks: Array, stacked: Array, counts: Array, lowest: Array) -> None:
    for tile in range(len(stacks) - 1):
        closed = -1  # the columns with no free voxel so far
        for block in stacked[stacks[tile] : stacks[tile + 1]]:
            for z in range(8):
                word = b.surface_word(blocks, block, z)
                while word:
                    counts[64 * tile + b.lowest_bit(word)] += 1
                    word &= word - 1
                word = blocks.masks[block, b.FREE, z] & closed
                closed ^= word
                while word:
                    lowest[64 * tile + b.lowest_bit(word)] = 8 * blocks.cells[block, 2] + z + 1
                    word &= word - 1


@kernel
def _fill(blocks: b.Blocks, stacks: Array, stacked: Array, starts: Array, out: Array) -> None:
    """Given each column's end, fill it back to its start."""
    for tile in range(len(stacks) - 1):
        for block in stacked[stacks[tile] : stacks[tile + 1]]:
            for z in range(8 if blocks.page[block] else 0):
                word = b.surface_word(blocks, block, z)
                while word:
                    bit = b.lowest_bit(word)
                    word ^= 1 << bit
                    column, index = 64 * tile + bit, 64 * z + bit
                    starts[column] -= 1
                    at, surfel = starts[column], blocks.surfels[b.slot_of(blocks, block, index)]
                    source, up = b.state_of(blocks, block, index), surfel[b.NORMAL + 2]
                    upwards = up > 1e-3 or (source != b.OBSERVED and up < -1e-3)
                    out[at, HEIGHT] = b.point_of(blocks, block, index)[2]
                    out[at, SLOPE_X] = -surfel[b.NORMAL] / up if upwards else np.inf
                    out[at, SLOPE_Y] = -surfel[b.NORMAL + 1] / up if upwards else np.inf
                    out[at, SOURCE], out[at, WEIGHT] = source, surfel[b.WEIGHT]
                    out[at, STRENGTH] = surfel[b.STRENGTH]
