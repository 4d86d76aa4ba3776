"""Clouds and laser scans: one hit, and one ray of free space, for each voxel with a return."""

import math
from typing import NamedTuple

import numpy as np

from amodal_recon.geometry.cells import MISSING, cell_at, find
from amodal_recon.geometry.vectors import (
    add,
    along,
    cross,
    dot,
    position,
    put,
    rotate,
    row,
    scale,
    sub,
    unit,
)
from amodal_recon.jit import Array, Vector, inline, kernel, spread
from amodal_recon.mapping import blocks as b
from amodal_recon.mapping import hits as h
from amodal_recon.mapping import scan_normals
from amodal_recon.mapping.scan_normals import direction_bin
from amodal_recon.mapping.volume import Volume

THIN_RADIUS_M = 0.005  # a ray must come this close to count fully against a thin thing
CROSSED, SURFACE, MISSED, NEARLY_MISSED = range(4)  # masks of a visited block
QUADRANTS = ((1, 1), (-1, 1), (1, -1), (-1, -1))  # fixed, so the thread count changes no result
MANY_RAYS = 3000
SHARED_VOXELS = 8
FIXED = 32  # fraction bits of a position along a ray
BEYOND, INVALID = -1, -2  # in place of a direction bin


class Rays(NamedTuple):
    origins: Array
    ends: Array
    quadrant: tuple[int, int]  # the signs of x and y of those to cast; 0 for any
    patience: int  # voxels in a row that a ray shares with earlier ones before it stops
    thin_radius: float


class Visits(NamedTuple):
    """The blocks that one quadrant's rays entered, in a box of block cells around the scan."""

    corner: Array  # (3,) the box's first voxel, from the anchor
    directory: Array  # (z, y, x) int32 row of the arrays below; 0 for not entered
    cells: Array  # (rows, 4) int32 block cell in the map, and its block or MISSING
    masks: Array  # (rows, 4, 8) int64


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
    cloud_m = np.require(cloud_m, np.float32, "CWA")
    points, bins = np.empty_like(cloud_m), np.empty(len(cloud_m), np.int32)
    limits = (1 / volume.voxel_m, *range_voxels)
    spread(
        lambda i, j: _place(cloud_m[i:j], pose_index[i:j], poses, limits, points[i:j], bins[i:j]),
        len(points),
        threads,
        20_000,
    )
    beyond = np.flatnonzero(bins == BEYOND)
    open_ends, open_samples = h.bin_points(points[beyond])
    points[beyond] = np.nan
    hits, samples = h.bin_points(points)
    panorama = scan_normals.panorama_of(bins)
    ends = np.concatenate([hits[:, :3], open_ends[:, :3]])
    positions = poses[:, :3, 3].astype(np.float32)
    origins = positions.take(pose_index[np.r_[samples, beyond[open_samples]]], axis=0)
    if not len(ends):
        return hits, samples
    box = np.r_[positions.min(axis=0), positions.max(axis=0)]
    _widen(box, ends)
    low, high = (box[:3] - 1) // 8, (box[3:] + 1) // 8 + 1
    shape = (high - low).astype(int)[::-1]
    thin_radius = THIN_RADIUS_M / volume.voxel_m

    # A 2D laser has few rays, and each one counts for its thin things.
    patience = 1 << 30 if len(ends) < MANY_RAYS else SHARED_VOXELS
    quadrants = QUADRANTS if len(ends) >= MANY_RAYS else ((0, 0),)

    def trace(part: int) -> tuple[Visits, int]:
        i, j = (len(hits) * bound // len(quadrants) for bound in (part, part + 1))
        scan_normals.orient(hits[i:j], samples[i:j], origins[i:j], points, bins, panorama)
        # A ray enters fewer blocks than it is voxels long; untouched rows cost no memory.
        rows = min(math.prod(shape), len(ends) * (int(range_voxels[1]) + 4)) + 1
        visits = Visits(
            (8 * low).astype(np.int64),
            np.zeros(shape, np.int32),
            np.empty((rows, 4), np.int32),
            np.empty((rows, 4, 8), np.int64),
        )
        rays = Rays(origins, ends, quadrants[part], patience, thin_radius)
        return visits, _cast(volume.blocks, anchor, rays, visits)

    groups = spread(lambda i, j: [trace(part) for part in range(i, j)], len(quadrants), threads, 1)
    traced = [result for group in groups for result in group]
    blocks = volume.edit(sum(count for _, count in traced))
    for visits, count in traced:
        _mark_free(blocks, visits, count)
    ids = np.concatenate([visits.cells[1:count, 3] for visits, count in traced])
    verdicts = np.concatenate([visits.masks[1:count, MISSED:] for visits, count in traced])
    _count_misses(blocks, ids, verdicts, np.argsort(ids))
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
            bins[i] = BEYOND
        else:
            put(points, i, 0, add(position(pose), ray))
            bins[i] = direction_bin(ray, length)


@kernel
def _widen(box: Array, points: Array) -> None:
    for i in range(len(points)):
        for axis in range(3):
            box[axis] = min(box[axis], points[i, axis])
            box[3 + axis] = max(box[3 + axis], points[i, axis])


@inline
def _enter(blocks: b.Blocks, anchor: Vector, visits: Visits, visit: int, local: Vector) -> None:
    corner = visits.corner[0], visits.corner[1], visits.corner[2]
    cell = b.block_cell(add(add(local, corner), anchor))
    block = find(blocks.table, cell)
    put(visits.cells, visit, 0, cell)
    visits.cells[visit, 3] = block
    for z in range(8):
        for mask in range(4):
            visits.masks[visit, mask, z] = 0
        if block != MISSING:
            visits.masks[visit, SURFACE, z] = blocks.masks[block, b.OBSERVED, z]


@inline
def _verdict(
    blocks: b.Blocks, block: int, index: int, start: Vector, end: Vector, thin_radius: float
) -> int:
    """What a ray through an occupied voxel says of its surfel: a mask, CROSSED for nothing."""
    slot, point = b.slot_of(blocks, block, index), b.point_of(blocks, block, index)
    normal = unit(row(blocks.surfels, slot, b.NORMAL))
    before, after = dot(sub(start, point), normal), dot(sub(end, point), normal)
    # Rays that skim a road or pass under a table top stay on one side of its plane.
    if before * after > 0 or abs(after) < 1:
        return CROSSED
    offset = sub(along(start, sub(end, start), before / (before - after)), point)
    if dot(offset, offset) > 0.75:
        return CROSSED
    aside = cross(offset, unit(sub(end, start)))
    if blocks.surfels[slot, b.THIN] > 0.5 and dot(aside, aside) > thin_radius * thin_radius:
        return NEARLY_MISSED
    return MISSED


@kernel
def _cast(blocks: b.Blocks, anchor: Vector, rays: Rays, visits: Visits) -> int:
    """Walk each ray back from its end, a voxel at a time along its longest axis.

    Rays converge on the sensor, so one that has joined the path of another stops there.
    """
    directory, masks, count = visits.directory, visits.masks, 1
    corner = visits.corner[0], visits.corner[1], visits.corner[2]
    for i in range(len(rays.ends)):
        start, end = row(rays.origins, i, 0), row(rays.ends, i, 0)
        ray = sub(end, start)
        if rays.quadrant[0] * (ray[0] + 1e-9) < 0 or rays.quadrant[1] * (ray[1] + 1e-9) < 0:
            continue
        length = max(abs(ray[0]), abs(ray[1]), abs(ray[2]), 1.0)
        first, stride = scale(sub(start, corner), 2.0**FIXED), scale(ray, 2.0**FIXED / length)
        dx, dy, dz, steps = int(stride[0]), int(stride[1]), int(stride[2]), int(length + 0.25)
        px, py, pz = along((int(first[0]), int(first[1]), int(first[2])), (dx, dy, dz), steps)
        shared = 0
        for _ in range(steps):
            px, py, pz = px - dx, py - dy, pz - dz
            x, y, z = px >> FIXED, py >> FIXED, pz >> FIXED
            where = np.uint64(z >> 3), np.uint64(y >> 3), np.uint64(x >> 3)
            visit = np.uint64(directory[where])
            if not visit:
                directory[where] = count
                visit = np.uint64(count)
                _enter(blocks, anchor, visits, count, (x, y, z))
                count += 1
            layer, bit = np.uint64(z & 7), (y & 7) << 3 | x & 7
            shared = (shared + 1) * (masks[visit, CROSSED, layer] >> bit & 1)
            if shared > rays.patience:
                break
            masks[visit, CROSSED, layer] |= 1 << bit
            if masks[visit, SURFACE, layer] >> bit & 1:
                block, index = visits.cells[visit, 3], b.index_in_block((x, y, z))
                there = add(start, anchor), add(end, anchor)
                verdict = _verdict(blocks, block, index, there[0], there[1], rays.thin_radius)
                masks[visit, verdict, layer] |= 1 << bit
    return count


@kernel
def _mark_free(blocks: b.Blocks, visits: Visits, count: int) -> None:
    for visit in range(1, count):
        block = b.add_block(blocks, cell_at(visits.cells, visit))
        for z in range(8):
            b.see_through(blocks, block, z, visits.masks[visit, CROSSED, z])


@kernel
def _count_misses(blocks: b.Blocks, ids: Array, verdicts: Array, order: Array) -> None:
    """Weaken each surfel once a scan, however many rays and threads missed it."""
    for k in range(len(order)):
        visit = order[k]
        shared = k + 1 < len(order) and ids[order[k + 1]] == ids[visit]
        for z in range(8):
            missed, nearly = verdicts[visit, 0, z], verdicts[visit, 1, z]
            if shared:
                verdicts[order[k + 1], 0, z] |= missed
                verdicts[order[k + 1], 1, z] |= nearly
                continue
            word = missed | nearly
            while word:
                bit = b.lowest_bit(word)
                word ^= 1 << bit
                misses = 1.0 if missed >> bit & 1 else h.NEAR_MISS
                b.weaken(blocks, ids[visit], 64 * z + bit, misses)
