"""An open-addressing hash table from integer 3D cells to row numbers."""

import numpy as np

from amodal_recon.jit import Array, Vector, i64, inline, kernel, u64

MISSING = -1


def new_table(capacity: int) -> Array:
    """Rows of (x, y, z, number + 1), at most half full with `capacity` cells in it."""
    return np.zeros((1 << max(2 * capacity, 16).bit_length(), 4), np.int32)


@inline
def _probe(table: Array, cell: Vector) -> int:
    x, y, z = cell
    mask = u64(len(table) - 1)
    mixed = u64(x * 73856093 + y * 19349669 + z * 83492791) * u64(0x9E3779B97F4A7C15)
    at = (mixed >> u64(32)) & mask
    while table[at, 3] and (table[at, 0] != x or table[at, 1] != y or table[at, 2] != z):
        at = (at + u64(1)) & mask
    return at


@inline
def find(table: Array, cell: Vector) -> int:
    """The cell's number, or MISSING."""
    return table[_probe(table, cell), 3] - 1


@inline
def find_or_add(table: Array, cell: Vector, number: int) -> int:
    """The cell's number, which is `number` if the cell is new."""
    at = _probe(table, cell)
    if not table[at, 3]:
        table[at, 0], table[at, 1], table[at, 2] = cell
        table[at, 3] = number + 1
    return table[at, 3] - 1


@inline
def cell_at(cells: Array, index: int) -> Vector:
    return i64(cells[index, 0]), i64(cells[index, 1]), i64(cells[index, 2])


@kernel
def _number(table: Array, cells: Array, numbers: Array, firsts: Array) -> int:
    count = 0
    for i in range(len(cells)):
        numbers[i] = find_or_add(table, cell_at(cells, i), count)
        if numbers[i] == count:
            firsts[count] = i
            count += 1
    return count


def number_cells(cells: Array, capacity: int = 0) -> tuple[Array, Array, Array]:
    """Number the distinct rows of (N, 3) integers in order of appearance.

    Returns the table, each row's number, and the first row with each number.
    """
    table = new_table(max(capacity, len(cells)))
    numbers, firsts = np.empty((2, len(cells)), np.int32)
    count = _number(table, np.ascontiguousarray(cells, np.int32), numbers, firsts)
    return table, numbers, firsts[:count]
