"""The map's memory layout, and the kernels' ways into it.

Space is cut into blocks of 8 x 8 x 8 voxels, found through a hash table. A block has one bit a
voxel for each state, so free space costs half a byte a voxel and is updated 64 voxels at a time.
A voxel with a surface in it also has a surfel: the mean point and normal of that surface, which
give the signed distance anywhere near it. Kernels measure in voxels; voxel i spans [i, i + 1).
"""

from typing import NamedTuple

from numba.cpython.unsafe.numbers import trailing_zeros

from amodal_recon.geometry.cells import MISSING, cell_at, find, find_or_add
from amodal_recon.geometry.vectors import add, put, row
from amodal_recon.jit import Array, Vector, i64, inline

# Masks of a block. A voxel is in at most one, and unknown if in none.
OBSERVED, FITTED, PREDICTED, FREE = range(4)
UNKNOWN = 4

# Columns of a surfel.
OFFSET = 0  # (3) within its voxel, 0 to 1; but see `skimmed_side`
NORMAL = 3  # (3) mean unit normal; an observed one faces the sensor
WEIGHT = 6  # of the means
STRENGTH = 7  # observed: misses that it will outlast; otherwise its probability
THIN = 8  # share of its returns that had nothing beside them; negative for a remnant
TRAVEL = MAKER = 9  # observed: the odometer when last seen, metres; otherwise who guessed it
COLUMNS = 10

BLOCKS, PAGES, SURFELS, REVISION = range(4)  # entries of `counts`
GROUP_BITS = 6


class Blocks(NamedTuple):
    table: Array  # block cell -> block
    cells: Array  # (blocks, 3) int32
    masks: Array  # (blocks, 4, 8) int64: word z, bit 8 y + x
    page: Array  # (blocks,) int32 row of `slots`; 0 for a block that never held a surface
    changed: Array  # (blocks,) int64 revision at which its surfaces last changed
    sensed: Array  # (blocks,) int64 revision at which a sensor last changed a voxel's state
    stirred: Array  # (groups,) int64: the latest of those two in each group of blocks
    travel: Array  # (blocks,) float32 odometer at its last change
    slots: Array  # (pages, 512) int32 row of `surfels` for voxel 64 z + 8 y + x; 0 for none
    surfels: Array  # (surfels, COLUMNS) float32
    colours: Array  # (surfels, 4) uint8: red, green, blue and their weight
    counts: Array  # (4,) int64
    odometer: Array  # (1,) float64 metres that the robot has travelled


@inline
def lowest_bit(word: int) -> int:
    return trailing_zeros(word)


@inline
def block_cell(voxel: Vector) -> Vector:
    return voxel[0] >> 3, voxel[1] >> 3, voxel[2] >> 3


@inline
def index_in_block(voxel: Vector) -> int:
    return (voxel[2] & 7) << 6 | (voxel[1] & 7) << 3 | voxel[0] & 7


@inline
def voxel_of(blocks: Blocks, block: int, index: int) -> Vector:
    x, y, z = cell_at(blocks.cells, block)
    return 8 * x + (index & 7), 8 * y + (index >> 3 & 7), 8 * z + (index >> 6)


@inline
def slot_of(blocks: Blocks, block: int, index: int) -> int:
    return i64(blocks.slots[blocks.page[block], index])


@inline
def point_of(blocks: Blocks, block: int, index: int) -> Vector:
    offset = row(blocks.surfels, slot_of(blocks, block, index), OFFSET)
    return add(voxel_of(blocks, block, index), offset)


@inline
def state_of(blocks: Blocks, block: int, index: int) -> int:
    """Which mask holds the voxel, or UNKNOWN."""
    if block != MISSING:
        for state in range(4):
            if blocks.masks[block, state, index >> 6] >> (index & 63) & 1:
                return state
    return UNKNOWN


@inline
def state_at(blocks: Blocks, voxel: Vector) -> int:
    return state_of(blocks, find(blocks.table, block_cell(voxel)), index_in_block(voxel))


@inline
def surface_word(blocks: Blocks, block: int, z: int) -> int:
    """The voxels of one layer that hold a surface of any source."""
    masks = blocks.masks
    return masks[block, OBSERVED, z] | masks[block, FITTED, z] | masks[block, PREDICTED, z]


@inline
def touch(blocks: Blocks, block: int) -> None:
    """Tell the block's readers that its surfaces changed."""
    blocks.changed[block] = blocks.stirred[block >> GROUP_BITS] = blocks.counts[REVISION]


@inline
def sense(blocks: Blocks, block: int) -> None:
    blocks.sensed[block] = blocks.stirred[block >> GROUP_BITS] = blocks.counts[REVISION]


@inline
def add_block(blocks: Blocks, cell: Vector) -> int:
    """The block at a cell, made if need be, out of room that the caller reserved."""
    block = find_or_add(blocks.table, cell, blocks.counts[BLOCKS])
    if block == blocks.counts[BLOCKS]:
        put(blocks.cells, block, 0, cell)
        blocks.counts[BLOCKS] += 1
    return block


@inline
def add_slot(blocks: Blocks, block: int, index: int) -> int:
    """The row of a voxel's surfel, which is the next if it has none."""
    if not blocks.page[block]:
        blocks.page[block] = blocks.counts[PAGES]
        blocks.counts[PAGES] += 1
    if not slot_of(blocks, block, index):
        blocks.slots[blocks.page[block], index] = blocks.counts[SURFELS]
        blocks.counts[SURFELS] += 1
    return slot_of(blocks, block, index)


@inline
def claim(blocks: Blocks, block: int, index: int, source: int) -> int:
    """Give a voxel to a source, and return the row of its blank surfel."""
    slot, bit = add_slot(blocks, block, index), 1 << (index & 63)
    for state in range(4):
        blocks.masks[block, state, index >> 6] &= ~bit
    blocks.masks[block, source, index >> 6] |= bit
    if source == OBSERVED:
        sense(blocks, block)
    for column in range(COLUMNS):
        blocks.surfels[slot, column] = 0
    for column in range(4):
        blocks.colours[slot, column] = 0
    return slot


@inline
def copy_surfel(old: Blocks, was: int, new: Blocks, block: int, index: int) -> int:
    """A row into a voxel of another map, as an observed one. Returns its new row."""
    slot = claim(new, block, index, OBSERVED)
    for column in range(COLUMNS):
        new.surfels[slot, column] = old.surfels[was, column]
    for channel in range(4):
        new.colours[slot, channel] = old.colours[was, channel]
    return slot


@inline
def see_through(blocks: Blocks, block: int, z: int, word: int) -> None:
    """Mark voxels of one layer free, erasing guesses there. Observed surfaces stay."""
    masks = blocks.masks
    word &= ~(masks[block, OBSERVED, z] | masks[block, FREE, z])
    if word:
        masks[block, FREE, z] |= word
        blocks.travel[block] = blocks.odometer[0]
        sense(blocks, block)
        if word & surface_word(blocks, block, z):
            masks[block, FITTED, z] &= ~word
            masks[block, PREDICTED, z] &= ~word
            touch(blocks, block)


@inline
def weaken(blocks: Blocks, block: int, index: int, misses: float) -> None:
    """Count evidence against an observed surface, and free its voxel when none is left for it."""
    slot = slot_of(blocks, block, index)
    blocks.surfels[slot, STRENGTH] -= misses
    if blocks.surfels[slot, STRENGTH] <= 0:
        blocks.masks[block, OBSERVED, index >> 6] ^= 1 << (index & 63)
        see_through(blocks, block, index >> 6, 1 << (index & 63))
        touch(blocks, block)


@inline
def skimmed_side(normal_z: float) -> int:
    """1 for a floor, -1 for a ceiling, else 0. Rays that only skim these free the voxels that they
    lie in, so a fitted one is kept in the voxel behind, with an offset that reaches out of it."""
    return i64(normal_z > 0.9) - i64(normal_z < -0.9)


@inline
def set_offset(blocks: Blocks, slot: int, offset: Vector) -> None:
    for axis in range(3):  # rounding must not push the point into the next voxel
        blocks.surfels[slot, OFFSET + axis] = min(max(offset[axis], 1e-4), 0.9999)
