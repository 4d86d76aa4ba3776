"""An index of a map's blocks by tile: the stack of blocks over one square of 8 x 8 cells."""

import numpy as np

from amodal_recon.geometry.cells import MISSING, cell_at, find, find_or_add, number_cells
from amodal_recon.geometry.vectors import put
from amodal_recon.jit import Array, kernel
from amodal_recon.mapping.volume import Volume


def with_room(array: Array, rows: int) -> Array:
    """The array, or a copy with at least so many rows, the new ones zero."""
    if rows <= len(array):
        return array
    grown = np.zeros((2 * rows, *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown


class Tiles:
    """Tiles keep their numbers as the map grows."""

    def __init__(self, volume: Volume) -> None:
        self._volume, self._indexed, self.count = volume, 0, 0
        self._cells, self._table = np.zeros((0, 3), np.int32), number_cells(np.empty((0, 3)))[0]
        self._lowest = np.zeros(0, np.int32)  # by tile: a block
        self._links = np.zeros((0, 2), np.int32)  # by block: its tile, and the next block up
        self.extend()

    @property
    def cells(self) -> Array:
        """(count, 3) int32 x, y and 0."""
        return self._cells[: self.count]

    def extend(self) -> None:
        """Take in the blocks that the map has gained."""
        blocks, count = self._volume.blocks, self._volume.block_count
        self._links = with_room(self._links, count)
        while self._indexed < count:
            if self.count == len(self._cells):
                self._cells, self._lowest = (
                    with_room(array, self.count + 512) for array in (self._cells, self._lowest)
                )
                self._table = number_cells(self.cells, len(self._cells))[0]
            index = self._table, self._cells, self._lowest, self._links
            self._indexed, self.count = _add(
                blocks.cells[:count], self._indexed, self.count, *index
            )

    def of_blocks(self, blocks: Array) -> Array:
        return self._links[blocks, 0]

    def find(self, cells: Array) -> Array:
        """The number, or MISSING, for each row of another index's `cells`."""
        numbers = np.empty(len(cells), np.int32)
        _find(self._table, cells, numbers)
        return numbers

    def stacks(self, tiles: Array) -> tuple[Array, Array]:
        """Where each of these tiles starts in the list of their blocks; and that list, upwards."""
        starts, blocks = np.empty(len(tiles) + 1, np.int64), np.empty(self._indexed, np.int32)
        _list(self._lowest, self._links, tiles.astype(np.int32), starts, blocks)
        return starts, blocks[: starts[-1]]

    def around(self, tiles: Array, rings: int) -> Array:
        """The other tiles within so many steps of these."""
        found, taken = np.empty(self.count, np.int32), np.zeros(self.count, bool)
        found[: len(tiles)], taken[tiles] = tiles, True
        count = _spread(self._table, self._cells, found, len(tiles), rings, taken)
        return found[len(tiles) : count]


@kernel
def _add(
    blocks: Array, start: int, count: int, table: Array, cells: Array, lowest: Array, links: Array
) -> tuple[int, int]:
    """Index blocks until `cells` is full. Returns the new counts of blocks and tiles."""
    for block in range(start, len(blocks)):
        if count == len(cells):
            return block, count
        x, y, z = cell_at(blocks, block)
        tile = links[block, 0] = find_or_add(table, (x, y, 0), count)
        if tile == count:
            put(cells, tile, 0, (x, y, 0))
            lowest[tile], count = MISSING, count + 1
        below, above = MISSING, lowest[tile] + 0
        while above != MISSING and blocks[above, 2] < z:
            below, above = above, links[above, 1] + 0
        links[block, 1] = above
        if below == MISSING:
            lowest[tile] = block
        else:
            links[below, 1] = block
    return len(blocks), count


@kernel
def _find(table: Array, cells: Array, numbers: Array) -> None:
    for i in range(len(cells)):
        numbers[i] = find(table, cell_at(cells, i))


@kernel
def _list(lowest: Array, links: Array, tiles: Array, starts: Array, blocks: Array) -> None:
    starts[0] = count = 0
    for i in range(len(tiles)):
        block = lowest[tiles[i]]
        while block != MISSING:
            blocks[count], block, count = block, links[block, 1], count + 1
        starts[i + 1] = count


@kernel
def _spread(table: Array, cells: Array, found: Array, count: int, rings: int, taken: Array) -> int:
    start = 0
    for _ in range(rings):
        first, start = start, count
        for i in range(first, start):
            x, y, _z = cell_at(cells, found[i])
            for k in range(9):
                other = find(table, (x + k % 3 - 1, y + k // 3 - 1, 0))
                if other != MISSING and not taken[other]:
                    found[count], taken[other], count = other, True, count + 1
    return count
