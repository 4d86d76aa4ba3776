"""The gaps that a lidar left in a map, a tile at a time.

From each observed surfel, a walk crosses the rings: up and down a wall, or along the line of sight
on the ground. If it meets the same surface again, its path is a gap. It never goes along a ring,
so a doorway is not one, even where nothing was seen through it.
"""

import math
from dataclasses import dataclass

import numpy as np

from amodal_recon.geometry.cells import MISSING, find, number_cells
from amodal_recon.geometry.vectors import add, along, dot, floor, put, row, scale, sub, unit
from amodal_recon.jit import Array, Vector, inline, kernel
from amodal_recon.mapping import blocks as b
from amodal_recon.mapping.guesses import Guess
from amodal_recon.mapping.terrain import Terrain
from amodal_recon.mapping.volume import State, Volume

LEAST_CELL_M = 0.1  # of the field
SIDE, MARGIN = 48, 3  # cells of a tile, and of the context around it
BELOW = 16  # cells that tiles are lowered by, so that the floor is not on their border
WIDEST_RAD = math.radians(6)  # between rings
LONGEST_M, LEAST_M = 3.0, 0.5  # of the limit on a gap
ONWARD_M = 0.5  # that a wall may go on past its last ring
AISLE_M = 0.3  # a gap this wide between two raised surfaces may be the way between two tables
GROUND_M = 0.15  # above the estimated ground, up to which a surface is that ground
LEAST_GAPS = 12  # voxels, for a tile to be worth a fit
STEP = 0.8  # voxels
MET, PIERCED, OPEN = range(3)  # how a walk ends
SEEN, BRIDGE, SPAN, ONWARD = range(4)  # kinds of sample; a span is a long bridge over level ground
Key = tuple[int, int, int]


@dataclass
class Gaps:
    """Samples in and around one tile."""

    region_m: Array  # (2, 3) the tile's lowest and highest corner
    voxel_m: float
    points_m: Array  # (N, 3)
    normals: Array  # (N, 3) unit, facing the sensor
    is_gap: Array  # (N,) bool; the rest were observed


def no_surface(gaps: Gaps) -> Guess:
    """In place of what was fitted in a tile."""
    nothing = np.empty((0, 3))
    return Guess(State.FITTED, gaps.region_m, nothing, nothing, np.empty(0), gaps.voxel_m)


def cell_m(voxel_m: float) -> float:
    return voxel_m * max(round(LEAST_CELL_M / voxel_m), 1)


def regions_m(keys: Array, voxel_m: float) -> Array:
    """(N, 2, 3) corners of the tiles with (N, 3) keys."""
    return (SIDE * (keys[:, None] + [[0], [1]]) - (0, 0, BELOW)) * cell_m(voxel_m)


def keys_of(volume: Volume, blocks: Array) -> Array:
    """(N, 3) the tiles that these blocks lie in, with those that a gap near them may."""
    voxel_m, blocks = volume.voxel_m, blocks[volume.blocks.page[blocks] > 0]
    places = (8.0 * volume.blocks.cells[blocks] + 4) * voxel_m / cell_m(voxel_m) + (0, 0, BELOW)
    reach = (ONWARD_M + 4 * voxel_m) / cell_m(voxel_m)
    keys = np.concatenate(
        [(places + shift) // SIDE for shift in reach * np.r_[np.eye(3), -np.eye(3)]]
    )
    return keys[number_cells(keys)[2]].astype(int)


def keys_by_distance(terrain: Terrain) -> list[Key]:
    """All tiles of a map, from the sensor's path outwards."""
    keys = keys_of(terrain.volume, np.arange(terrain.volume.block_count))
    middles_m = regions_m(keys, terrain.volume.voxel_m).mean(axis=1)
    away_m = [np.linalg.norm(terrain.nearest_sensor_m(at_m) - at_m) for at_m in middles_m]
    return [(x, y, z) for x, y, z in keys[np.argsort(away_m, kind="stable")].tolist()]


def read_gaps(terrain: Terrain, key: Key) -> Gaps:
    """Has no samples if the tile has no gaps to speak of."""
    volume, voxel_m = terrain.volume, terrain.volume.voxel_m
    region_m, margin = regions_m(np.array([key]), voxel_m)[0], MARGIN * cell_m(voxel_m) / voxel_m
    box = np.rint(region_m / voxel_m + [[-margin], [margin]]).astype(np.int64)
    sensor = terrain.nearest_sensor_m(region_m.mean(axis=0)) / voxel_m
    room, count = 1 << 15, -1
    while count < 0:
        room *= 4
        found = np.empty((room, 7))
        count = _find(volume.blocks, box, sensor, 1 / voxel_m, found)
    found = found[:count]
    found = found[np.argsort(found[:, 6], kind="stable")]  # observed ones first
    found = found[number_cells(np.floor(found[:, :3]))[2]]
    above_m = (found[:, 2] - terrain.heights_at(found[:, :2])) * voxel_m
    is_buried, is_raised = found[:, 6] == ONWARD, found[:, 6] == SPAN
    found = found[~(is_buried & (above_m < 0) | is_raised & (above_m > GROUND_M))]
    # Observed surface counts only as the rim of a gap.
    is_gap, coarse = found[:, 6] != SEEN, found[:, :3] * voxel_m / cell_m(voxel_m) / 4
    kept = np.zeros(len(found), bool)
    for shift in (0, 0.5) * int(np.count_nonzero(is_gap) >= LEAST_GAPS):
        numbers = number_cells(np.floor(coarse + shift))[1]
        kept |= np.bincount(numbers, is_gap)[numbers] > 0
    return Gaps(region_m, voxel_m, found[kept, :3] * voxel_m, found[kept, 3:6], is_gap[kept])


@inline
def _observed_at(blocks: b.Blocks, point: Vector) -> tuple[bool, Vector, Vector]:
    voxel = floor(point)
    block, index = find(blocks.table, b.block_cell(voxel)), b.index_in_block(voxel)
    if block == MISSING or not blocks.masks[block, b.OBSERVED, index >> 6] >> (index & 63) & 1:
        return False, point, point
    normal = unit(row(blocks.surfels, b.slot_of(blocks, block, index), b.NORMAL))
    return True, b.point_of(blocks, block, index), normal


@inline
def _walk(
    blocks: b.Blocks, start: Vector, normal: Vector, way: Vector, most: float
) -> tuple[int, Vector]:
    """How it ended, and where."""
    for step in range(1, int(most / STEP) + 1):
        at, slack = along(start, way, step * STEP), 1 + step // 12
        for k in range(2 * slack + 1):  # from the middle outwards
            aside = along(at, normal, (k + 1) // 2 * (1 - 2 * (k & 1)))
            is_there, point, theirs = _observed_at(blocks, aside)
            link = sub(point, start)
            if is_there and dot(link, way) > 0.5:
                is_same = dot(normal, theirs) > 0.8 and abs(dot(link, theirs)) < 0.5 + slack
                return (MET, point) if is_same else (PIERCED, at)
        # A ray that only skims the surface frees its voxels, but none behind it.
        if b.state_at(blocks, floor(at)) == b.FREE:
            for k in range(-1, 2):
                if b.state_at(blocks, floor(along(along(at, way, k), normal, -1.5))) == b.FREE:
                    return PIERCED, at
    return OPEN, along(start, way, most)


@inline
def _list(found: Array, count: int, box: Array, point: Vector, normal: Vector, kind: int) -> int:
    for axis in range(3):
        if not box[0, axis] <= point[axis] < box[1, axis]:
            return count
    if count < len(found):
        put(found, count, 0, point)
        put(found, count, 3, normal)
        found[count, 6] = kind
    return count + 1


@inline
def _cross_rings(
    blocks: b.Blocks, point: Vector, normal: Vector, ray: Vector, box: Array, metre: float
) -> tuple[Vector, Vector, bool, bool]:
    """The gap to either side of a surfel, as a vector; and whether each ends in the open."""
    is_wall = abs(normal[2]) < 0.7
    way = (0.0, 0.0, 1.0) if is_wall else ray
    way = unit(along(way, normal, -dot(way, normal)))
    facing = 1.0 if is_wall else max(abs(dot(unit(ray), normal)), 0.05)
    most = min(
        max(WIDEST_RAD * math.sqrt(dot(ray, ray)) / facing, LEAST_M * metre), LONGEST_M * metre
    )
    for axis in range(3):
        if max(box[0, axis] - point[axis], point[axis] - box[1, axis]) > most * abs(way[axis]) + 1:
            most = 0.0  # it cannot reach the tile
    ahead, first = _walk(blocks, point, normal, way, most)
    behind, second = _walk(blocks, point, normal, scale(way, -1.0), most)
    first, second = sub(first, point), sub(second, point)
    lengths = math.sqrt(dot(first, first)), math.sqrt(dot(second, second))
    # Past the last of its rings a wall goes on: half way to a ray that passed it, and down as far
    # as one more ring would be, since that may have met the ground first.
    up = down = 0.0
    if abs(normal[2]) < 0.3 and ahead != MET and behind == MET and lengths[1] > 2:
        up = min(lengths[0] / 2, lengths[1] / 2, ONWARD_M * metre)
    if abs(normal[2]) < 0.3 and behind != MET and ahead == MET and lengths[0] > 2:
        down = min(lengths[1] / 2 if behind == PIERCED else most, lengths[0], ONWARD_M * metre)
    return (
        first if ahead == MET else scale(way, up),
        second if behind == MET else scale(way, -down),
        ahead != MET,
        behind != MET,
    )


@kernel
def _find(blocks: b.Blocks, box: Array, sensor: Array, metre: float, found: Array) -> int:
    """List samples as point, normal and kind. Returns their number, or -1 for lack of room."""
    reach, count = LONGEST_M * metre, 0
    low = b.block_cell(floor(sub(row(box, 0, 0), (reach, reach, reach))))
    nx, ny, nz = sub(
        b.block_cell(floor(add(row(box, 1, 0), (reach + 8, reach + 8, reach + 8)))), low
    )
    for n in range(nx * ny * nz):
        block = find(blocks.table, add(low, (n % nx, n // nx % ny, n // (nx * ny))))
        for z in range(0 if block == MISSING else 8):
            word = blocks.masks[block, b.OBSERVED, z]
            while word:
                index = 64 * z + b.lowest_bit(word)
                word ^= 1 << (index & 63)
                slot, point = b.slot_of(blocks, block, index), b.point_of(blocks, block, index)
                if blocks.surfels[slot, b.THIN] < 0:  # a remnant of something that left
                    continue
                normal = unit(row(blocks.surfels, slot, b.NORMAL))
                count = _list(found, count, box, point, normal, SEEN)
                ray = sub(point, (sensor[0], sensor[1], sensor[2]))
                sides = _cross_rings(blocks, point, normal, ray, box, metre)
                for gap, is_open in ((sides[0], sides[2]), (sides[1], sides[3])):
                    length = math.sqrt(dot(gap, gap))
                    is_span = normal[2] > 0.7 and length > AISLE_M * metre
                    kind = ONWARD if is_open else SPAN if is_span else BRIDGE
                    steps = math.ceil(length / STEP)
                    for step in range(1, steps + 1):
                        at = along(point, gap, step / steps)
                        if b.state_at(blocks, floor(at)) != b.OBSERVED:
                            count = _list(found, count, box, at, normal, kind)
    return count if count <= len(found) else -1
