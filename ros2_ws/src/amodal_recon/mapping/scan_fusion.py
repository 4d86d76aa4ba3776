"""Clouds and laser scans: one hit, and one ray of free space, for each voxel with a return."""

import math
from typing import NamedTuple

import numpy as np

from amodal_recon.geometry.cells import cell_at
from amodal_recon.geometry.vectors import add, along, dot, position, put, rotate, row, scale, sub
from amodal_recon.jit import Array, Vector, kernel, plain, spread, u64
from amodal_recon.mapping import blocks as b
from amodal_recon.mapping import hits as h
from amodal_recon.mapping.panorama import INVALID, direction_bin, orient, panorama_of
from amodal_recon.mapping.remnants import mark_remnants
from amodal_recon.mapping.scan_misses import count_misses
from amodal_recon.mapping.volume import Volume

THIN_RADIUS_M = 0.005  # a ray must come this close to count fully against a thin thing
QUADRANTS = ((1, 1), (-1, 1), (1, -1), (-1, -1))  # fixed, so the thread count changes no result
MANY_RAYS = 3000  # enough to be worth sharing between threads
DENSE_RAYS = 15_000  # so many that few are needed near the sensor
SHARED_VOXELS = 8
FIXED = 32  # fraction bits of a position along a ray


class Rays(NamedTuple):
    origins: Array
    ends: Array
    quadrant: tuple[int, int]  # the signs of x and y of those to cast; 0 for any
    patience: int  # voxels in a row that a ray shares with earlier ones before it stops


class Visits(NamedTuple):
    """The blocks that one quadrant's rays entered, in a box of block cells around the scan."""

    corner: Vector  # the box's first voxel, from the anchor
    directory: Array  # (z, y, x) int32 row of the arrays below; 0 for not entered
    cells: Array  # (rows, 3) int32 block cell in the box
    crossed: Array  # (rows, 8) int64 masks


def fuse_scan(
    volume: Volume,
    cloud_m: Array,
    pose_index: Array,
    anchor: Vector,
    poses: Array,
    range_voxels: tuple[float, float],
    threads: int,
) -> tuple[Array, Array]:
    """Clear the space that the rays crossed. Returns the hits, and a point's index for each."""
    cloud_m = plain(cloud_m, np.float32)
    points, bins = np.empty_like(cloud_m), np.empty(len(cloud_m), np.int32)
    limits = (1 / volume.voxel_m, *range_voxels)
    spread(
        lambda i, j: _place(cloud_m[i:j], pose_index[i:j], poses, limits, points[i:j], bins[i:j]),
        len(points),
        threads,
        20_000,
    )
    beyond = np.flatnonzero(bins < INVALID)
    cut_short, points[beyond] = points[beyond], np.nan
    (hits, samples), (open_ends, open_samples) = h.bin_points(points), h.bin_points(cut_short)
    points[beyond] = cut_short
    ends = np.concatenate([hits[:, :3], open_ends[:, :3]])
    if not len(ends):
        return hits, samples
    panorama, positions = panorama_of(points, bins, poses, pose_index), poses[:, :3, 3]
    origins = positions.take(pose_index[np.r_[samples, beyond[open_samples]]], axis=0)
    box = np.r_[positions.min(axis=0), positions.max(axis=0)]
    _widen(box, ends)
    low, high = ((box[:3] - 1) // 8).astype(int), ((box[3:] + 1) // 8 + 1).astype(int)
    (x, y, z), shape = (8 * low).tolist(), (high - low)[::-1]
    patience = SHARED_VOXELS if len(ends) > DENSE_RAYS else 1 << 30
    quadrants = QUADRANTS if len(ends) > MANY_RAYS else ((0, 0),)

    def trace(part: int) -> tuple[Visits, int]:
        i, j = (len(hits) * bound // len(quadrants) for bound in (part, part + 1))
        orient(panorama, hits[i:j], samples[i:j])
        # A ray enters fewer blocks than it is voxels long; untouched rows cost no memory.
        rows = min(math.prod(shape), len(ends) * (int(range_voxels[1]) + 4)) + 1
        cells, crossed = np.empty((rows, 3), np.int32), np.empty((rows, 8), np.int64)
        visits = Visits((x, y, z), np.zeros(shape, np.int32), cells, crossed)
        return visits, _cast(Rays(origins, ends, quadrants[part], patience), visits)

    groups = spread(lambda i, j: [trace(part) for part in range(i, j)], len(quadrants), threads, 1)
    traced = [result for group in groups for result in group]
    blocks, entered = volume.edit(sum(count for _, count in traced)), []
    for visits, count in traced:
        entered.append(np.empty(count - 1, np.int32))
        _mark_free(blocks, anchor, visits, entered[-1])
    found = np.concatenate(entered)
    found, radius = np.unique(found[blocks.page[found] > 0]), THIN_RADIUS_M / volume.voxel_m
    parts = max(min(threads, len(found) // 200), 1)  # dealt out: near blocks have more surfels
    before = blocks.masks[found, b.OBSERVED]
    spread(
        lambda i, _: count_misses(blocks, anchor, panorama, found[i::parts].copy(), radius),
        parts,
        parts,
        1,
    )
    mark_remnants(blocks, found, before)
    return hits, samples


@kernel
def _place(
    cloud_m: Array, pose_index: Array, poses: Array, limits: Vector, points: Array, bins: Array
) -> None:
    """Pose each point, cutting those beyond range short, and find its direction bin."""
    voxels_per_m, near, far = limits
    for i in range(len(cloud_m)):
        pose = poses[pose_index[i]]
        ray = rotate(pose, scale(row(cloud_m, i, 0), voxels_per_m))
        length = math.sqrt(dot(ray, ray))
        if not max(near, 1e-3) <= length < 1e7:
            put(points, i, 0, h.NOWHERE)
            bins[i] = INVALID
        elif length > far:
            put(points, i, 0, along(position(pose), ray, far / length))
            bins[i] = -2 - direction_bin(ray, length)
        else:
            put(points, i, 0, add(position(pose), ray))
            bins[i] = direction_bin(ray, length)


@kernel
def _widen(box: Array, points: Array) -> None:
    for i in range(len(points)):
        for axis in range(3):
            box[axis] = min(box[axis], points[i, axis])
            box[3 + axis] = max(box[3 + axis], points[i, axis])


@kernel
def _cast(rays: Rays, visits: Visits) -> int:
    """Walk each ray back from its end, a voxel at a time along its longest axis.

    Rays converge on the sensor, so one that has joined the path of another stops there.
    """
    directory, crossed, count = visits.directory, visits.crossed, 1
    for i in range(len(rays.ends)):
        start = row(rays.origins, i, 0)
        ray = sub(row(rays.ends, i, 0), start)
        if rays.quadrant[0] * (ray[0] + 1e-9) < 0 or rays.quadrant[1] * (ray[1] + 1e-9) < 0:
            continue
        length = max(abs(ray[0]), abs(ray[1]), abs(ray[2]), 1.0)
        first, stride = (
            scale(sub(start, visits.corner), 2.0**FIXED),
            scale(ray, 2.0**FIXED / length),
        )
        dx, dy, dz, steps = int(stride[0]), int(stride[1]), int(stride[2]), int(length + 0.25)
        px, py, pz = along((int(first[0]), int(first[1]), int(first[2])), (dx, dy, dz), steps)
        shared = 0
        for _ in range(steps):
            px, py, pz = px - dx, py - dy, pz - dz
            x, y, z = px >> FIXED, py >> FIXED, pz >> FIXED
            where = u64(z >> 3), u64(y >> 3), u64(x >> 3)
            visit = u64(directory[where])
            if not visit:
                directory[where], visit = count, u64(count)
                put(visits.cells, count, 0, b.block_cell((x, y, z)))
                for k in range(8):
                    crossed[count, k] = 0
                count += 1
            layer, bit = u64(z & 7), (y & 7) << 3 | x & 7
            shared = (shared + 1) * (crossed[visit, layer] >> bit & 1)
            if shared > rays.patience:
                break
            crossed[visit, layer] |= 1 << bit
    return count


@kernel
def _mark_free(blocks: b.Blocks, anchor: Vector, visits: Visits, entered: Array) -> None:
    first = b.block_cell(add(anchor, visits.corner))
    for i in range(len(entered)):
        entered[i] = block = b.add_block(blocks, add(first, cell_at(visits.cells, i + 1)))
        for z in range(8):
            b.see_through(blocks, block, z, visits.crossed[i + 1, z])
