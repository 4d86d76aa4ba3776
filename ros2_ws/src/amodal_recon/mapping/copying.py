"""Copies of a map or a part of it, which leave behind the rows of surfaces that are gone."""

from collections.abc import Generator
from copy import copy

import numpy as np

from amodal_recon.geometry.boxes import Box
from amodal_recon.geometry.cells import cell_at
from amodal_recon.jit import Array, kernel
from amodal_recon.mapping import blocks as b
from amodal_recon.mapping.volume import Volume

STEP_BLOCKS = 1024
MAX_WAYPOINTS = 5000  # of a cropped map: a kilometre


def crop(volume: Volume, tiles: Box, layers: range) -> None:
    """Forget all but the blocks in a box of tiles whose z is in a range."""
    cells = volume.blocks.cells[: volume.block_count]
    level = (cells[:, 2] >= layers.start) & (cells[:, 2] < layers.stop)
    kept = Volume(volume.voxel_m)
    _copy(volume, np.flatnonzero(tiles.holds(cells) & level), kept)
    volume.blocks = kept.blocks
    inside = tiles.holds(np.array(volume.track)[:, :2] / (8 * volume.voxel_m))
    inside[-1] = True
    volume.track = [volume.track[i] for i in np.flatnonzero(inside)[-MAX_WAYPOINTS:]]


def snapshot(volume: Volume) -> Generator[None, None, Volume]:
    """Copy a few blocks at each step. Between steps the map may change, but not be cropped."""
    result, count = copy(volume), volume.block_count
    result.track, result.laser_z_m = list(volume.track), dict(volume.laser_z_m)
    result.blocks = Volume(volume.voxel_m).blocks
    result.edit(count, int(volume.blocks.counts[b.SURFELS]))
    for start in range(0, count, STEP_BLOCKS):
        _copy(volume, np.arange(start, min(start + STEP_BLOCKS, count)), result)
        yield
    return result


def _copy(volume: Volume, chosen: Array, target: Volume) -> None:
    old = volume.blocks
    surfels = min(512 * np.count_nonzero(old.page[chosen]), old.counts[b.SURFELS])
    new = target.edit(len(chosen), int(surfels))
    _copy_blocks(old, chosen, new)
    new.counts[b.REVISION], new.odometer[0] = volume.revision, old.odometer[0]


@kernel
def _copy_blocks(old: b.Blocks, chosen: Array, new: b.Blocks) -> None:
    for source in chosen:
        block = b.add_block(new, cell_at(old.cells, source))
        for z in range(8):
            word = b.surface_word(old, source, z)
            while word:
                index = 64 * z + b.lowest_bit(word)
                word &= word - 1
                b.copy_surfel(old, b.slot_of(old, source, index), new, block, index)
            for state in range(4):
                new.masks[block, state, z] = old.masks[source, state, z]
        new.changed[block], new.sensed[block] = old.changed[source], old.sensed[source]
        group, latest = block >> b.GROUP_BITS, max(old.changed[source], old.sensed[source])
        new.stirred[group] = max(new.stirred[group], latest)
        new.travel[block] = old.travel[source]
