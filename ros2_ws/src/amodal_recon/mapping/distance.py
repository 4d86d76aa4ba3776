"""The distance field, answered from the surfels themselves, so it is never out of date."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from amodal_recon.errors import InputError
from amodal_recon.geometry.cells import MISSING, find
from amodal_recon.geometry.vectors import add, along, dot, floor, put, row, scale, sub, unit
from amodal_recon.jit import Array, Vector, default_threads, inline, kernel, spread
from amodal_recon.mapping import blocks as b
from amodal_recon.mapping.meshing import MESHED_PROBABILITY
from amodal_recon.mapping.volume import State, Volume

MAX_LIMIT_VOXELS = 400
PATCH_RADIUS = 0.6  # voxels: a surfel stands for a disc about this wide


@dataclass
class Distances:
    distance_m: Array  # (N,) negative behind an observed surface, unless seen to be free
    gradient: Array  # (N, 3) unit, towards rising distance; zero where nothing is in reach
    source: Array  # (N,) State of the nearest surface; UNKNOWN where nothing is in reach
    state: Array  # (N,) State of the point's own voxel: far from surfaces is not always free


def distances(
    volume: Volume, points_m: ArrayLike, limit_m: float = 2.0, guesses: bool = False
) -> Distances:
    """From (N, 3) world points to the nearest surface, up to `limit_m`."""
    if not 0 < limit_m <= MAX_LIMIT_VOXELS * volume.voxel_m:
        raise InputError(f"limit_m must be above 0 and at most {MAX_LIMIT_VOXELS} voxels.")
    points, limit = volume.to_voxels(points_m), limit_m / volume.voxel_m
    reach = math.ceil(limit / 8) + 1
    shifts = np.indices((2 * reach + 1,) * 3).reshape(3, -1).T - reach
    least = np.sum((8.0 * np.maximum(np.abs(shifts) - 1, 0)) ** 2, axis=1)
    search = np.c_[shifts, least].astype(np.int64)[np.lexsort((np.abs(shifts).sum(1), least))]
    answers, blocks = np.zeros((len(points), 5)), volume.blocks
    spread(
        lambda i, j: _query(blocks, points[i:j], search, limit, guesses, answers[i:j]),
        len(points),
        default_threads(),
        500,
    )
    states, distance_m = volume.states(points_m), answers[:, 0] * volume.voxel_m
    flip = np.where((answers[:, 4] < 0) & (states != State.FREE), -1, 1)
    sources = np.maximum(answers[:, 4], 0).astype(np.uint8)
    return Distances(distance_m * flip, answers[:, 1:4] * flip[:, None], sources, states)


@inline
def _gap_to_block(point: Vector, cell: Vector) -> float:
    total = 0.0
    for axis in range(3):
        total += max(abs(point[axis] - 8 * cell[axis] - 4) - 4, 0.0) ** 2
    return total


@kernel
def _query(
    blocks: b.Blocks, points: Array, search: Array, limit: float, guesses: bool, out: Array
) -> None:
    """Rows of distance, direction (3) and source, which is -1 behind an observed surface."""
    for i in range(len(points)):
        point, best, best_block, best_index = row(points, i, 0), (limit + 1) ** 2, MISSING, 0
        home = b.block_cell(floor(point))
        for k in range(len(search)):
            if search[k, 3] >= best:
                break
            cell = add(home, (search[k, 0], search[k, 1], search[k, 2]))
            block = find(blocks.table, cell) if _gap_to_block(point, cell) < best else MISSING
            for z in range(8 if block != MISSING and blocks.page[block] else 0):
                observed = blocks.masks[block, b.OBSERVED, z]
                word = b.surface_word(blocks, block, z) if guesses else observed
                while word:
                    bit = b.lowest_bit(word)
                    word ^= 1 << bit
                    gap = sub(point, b.point_of(blocks, block, 64 * z + bit))
                    strength = blocks.surfels[b.slot_of(blocks, block, 64 * z + bit), b.STRENGTH]
                    if dot(gap, gap) < best and (
                        observed >> bit & 1 or strength >= MESHED_PROBABILITY
                    ):
                        best, best_block, best_index = dot(gap, gap), block, 64 * z + bit
        out[i, 0], out[i, 4] = limit, b.UNKNOWN
        if best_block == MISSING:
            continue
        normal = unit(row(blocks.surfels, b.slot_of(blocks, best_block, best_index), b.NORMAL))
        gap = sub(point, b.point_of(blocks, best_block, best_index))
        height = dot(gap, normal)
        aside = along(gap, normal, -height)
        gap = sub(gap, scale(aside, min(PATCH_RADIUS / math.sqrt(dot(aside, aside) + 1e-12), 1.0)))
        if dot(gap, gap) < limit * limit:
            out[i, 0], source = math.sqrt(dot(gap, gap)), b.state_of(blocks, best_block, best_index)
            put(
                out,
                i,
                1,
                unit(gap) if out[i, 0] > 1e-6 else scale(normal, math.copysign(1, height)),
            )
            out[i, 4] = -1 if source == b.OBSERVED and height < 0 else source
