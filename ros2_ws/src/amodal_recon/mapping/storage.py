"""The volume file: safetensors, with the block masks and one row for each surface voxel."""

from pathlib import Path
from typing import Any

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.files import read_arrays, write_arrays
from amodal_recon.geometry.cells import cell_at
from amodal_recon.geometry.vectors import row
from amodal_recon.jit import Array, kernel
from amodal_recon.mapping import blocks as b
from amodal_recon.mapping.volume import MAX_COORDINATE_VOXELS, Volume, Waypoint

FORMAT, VERSION = "volume", 2  # 1 differs only in that no point leaves its voxel
FILE_NAME = "volume.safetensors"
_LAYOUT: dict[str, tuple[Any, ...]] = {
    "cells": (np.int32, (3,)),
    "masks": (np.int64, (4, 8)),
    "travel": (np.float32, ()),
    "surfels": (np.float32, (b.COLUMNS,)),
    "colours": (np.uint8, (4,)),
    "track": (np.float64, (len(Waypoint._fields),)),
}


def save_volume(volume: Volume, path: str | Path) -> None:
    blocks, count, rows = volume.blocks, volume.block_count, volume.surfel_rows()
    arrays = {
        "cells": blocks.cells[:count],
        "masks": blocks.masks[:count],
        "travel": blocks.travel[:count],
        "surfels": blocks.surfels.take(rows, axis=0),
        "colours": blocks.colours.take(rows, axis=0),
        "track": np.array(volume.track, float).reshape(-1, len(Waypoint._fields)),
    }
    facts = {
        "voxel_m": volume.voxel_m,
        "frame": volume.frame,
        "corrected_at_m": volume.corrected_at_m,
        "laser_z_m": volume.laser_z_m,
    }
    write_arrays(Path(path), FORMAT, VERSION, arrays, facts)


def load_volume(path: str | Path) -> Volume:
    """Open a volume file, or the one in a folder that `replay` wrote."""
    path = Path(path) / FILE_NAME if Path(path).is_dir() else Path(path)
    kept: dict[str, Array] = {}

    def make(name: str, shape: tuple[int, ...], kind: Any) -> Array:
        """Surfels are read straight into the map's own rows, after the one that means none."""
        if name not in ("surfels", "colours"):
            return np.empty(shape, kind)
        kept[name] = np.zeros((2 * shape[0] + 1, *shape[1:]), kind)
        return kept[name][1 : shape[0] + 1]

    arrays, facts = read_arrays(path, FORMAT, VERSION, make)
    try:
        volume = Volume(facts["voxel_m"])
        volume.frame, volume.corrected_at_m = str(facts["frame"]), float(facts["corrected_at_m"])
        volume.laser_z_m = {name: float(z) for name, z in dict(facts["laser_z_m"]).items()}
        whole = 0.001 <= volume.voxel_m <= 10 and _is_sound(arrays)
    except (KeyError, TypeError, ValueError):
        whole = False
    if whole:
        cells, masks, travel, surfels, _, track = (arrays[name] for name in _LAYOUT)
        volume.blocks = volume.blocks._replace(**kept)
        blocks = volume.edit(len(cells), len(surfels))
        whole = _rebuild(blocks, cells, masks, len(surfels))
    if not whole:
        raise InputError(f"The volume file {path} is damaged.")
    blocks.travel[: len(cells)] = travel
    volume.track = [Waypoint(*values) for values in track.tolist()]
    blocks.odometer[0] = volume.track[-1].travel if volume.track else 0
    return volume


def _is_sound(arrays: dict[str, Array]) -> bool:
    """Kernels do not check their indices, so all that they rely on is checked here or below."""
    if any((arrays[name].dtype, arrays[name].shape[1:]) != kind for name, kind in _LAYOUT.items()):
        return False
    cells, masks, travel, surfels, colours, track = (arrays[name] for name in _LAYOUT)
    return bool(
        len(cells) == len(masks) == len(travel)
        and len(surfels) == len(colours)
        and np.all(np.abs(cells.astype(np.int64)) < MAX_COORDINATE_VOXELS / 8)
        and -1e9 < surfels.min(initial=0) <= surfels.max(initial=0) < 1e9
        and np.all(np.abs(track[:, :3]) < 1e9)
    )


@kernel
def _rebuild(blocks: b.Blocks, cells: Array, masks: Array, surfels: int) -> bool:
    """Hand out surfel rows in the order in which they were saved."""
    for block in range(len(cells)):
        if b.add_block(blocks, cell_at(cells, block)) != block:
            return False
        for z in range(8):
            taken = 0
            for state in range(4):
                blocks.masks[block, state, z] = masks[block, state, z] & ~taken
                taken |= masks[block, state, z]
            word = b.surface_word(blocks, block, z)
            while word:
                index, word = 64 * z + b.lowest_bit(word), word & word - 1
                if blocks.counts[b.SURFELS] > surfels:
                    return False
                x, y, up = row(blocks.surfels, b.add_slot(blocks, block, index), b.OFFSET)
                if not (0 <= x < 1 and 0 <= y < 1 and -1 <= up < 2):
                    return False
        if blocks.page[block]:
            b.touch(blocks, block)
            b.sense(blocks, block)
    return blocks.counts[b.SURFELS] == surfels + 1
