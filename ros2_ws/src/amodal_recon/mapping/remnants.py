"""Marks what is left of a thing that has gone.

Clearing spares rims, thin things and surfaces seen edge-on, since a ray can miss those by a hair.
A person leaves all three behind: an outline, and feet. So a surfel beside a solid one that was
just cleared loses that benefit of the doubt, until it is hit again.
"""

from amodal_recon.geometry.cells import find
from amodal_recon.geometry.vectors import add
from amodal_recon.jit import Array, kernel
from amodal_recon.mapping import blocks as b

REMNANT = -1.0  # in place of a surfel's THIN
LEAST_GONE = 3  # of a block, at once; noise goes one voxel at a time
UP, DOWN = 1, 3  # voxels; a lidar's rings leave gaps


@kernel
def mark_remnants(blocks: b.Blocks, cleared: Array, before: Array) -> None:
    """`before` holds the observed masks that these blocks had before they were cleared."""
    for i in range(len(cleared)):
        count = 0
        for z in range(8):
            gone = before[i, z] & ~blocks.masks[cleared[i], b.OBSERVED, z]
            while gone:
                gone, count = gone & gone - 1, count + 1
        for z in range(8 if count >= LEAST_GONE else 0):
            gone = before[i, z] & ~blocks.masks[cleared[i], b.OBSERVED, z]
            while gone:
                index = 64 * z + b.lowest_bit(gone)
                gone &= gone - 1
                if blocks.surfels[b.slot_of(blocks, cleared[i], index), b.THIN] > 0.5:
                    continue
                centre, block = b.voxel_of(blocks, cleared[i], index), cleared[i] + 0
                cell = b.block_cell(centre)
                for k in range(9 * (DOWN + 1 + UP)):
                    voxel = add(centre, (k % 3 - 1, k // 3 % 3 - 1, k // 9 - DOWN))
                    if b.block_cell(voxel) != cell:
                        cell = b.block_cell(voxel)
                        block = find(blocks.table, cell)
                    at = b.index_in_block(voxel)
                    if block >= 0 and blocks.masks[block, b.OBSERVED, at >> 6] >> (at & 63) & 1:
                        blocks.surfels[b.slot_of(blocks, block, at), b.THIN] = REMNANT
