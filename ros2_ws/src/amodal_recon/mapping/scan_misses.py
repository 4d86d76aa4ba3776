"""Finds the surfaces that a scan saw through, and spares those that it only passed."""

import math

from amodal_recon.geometry.vectors import along, dot, position, row, sub, unit
from amodal_recon.jit import Array, Vector, inline, kernel
from amodal_recon.mapping import blocks as b
from amodal_recon.mapping import hits as h
from amodal_recon.mapping import panorama as p
from amodal_recon.mapping.panorama import Panorama, direction_bin

# How near to a surfel, in voxels, a ray must pass to count in full.
UPRIGHT_RADIUS, LEVEL_RADIUS = 0.6, 0.3
REMNANT_MISS = 0.4  # what a ray that passes just beside a remnant counts for


@inline
def _passing(start: Vector, end: Vector, point: Vector, normal: Vector) -> float:
    """The squared distance at which a ray passes through a surfel's patch; inf if it does not."""
    if abs(normal[2]) > 0.7:
        # Rays that skim a road or pass under a table top stay on one side of its plane.
        before, after = dot(sub(start, point), normal), dot(sub(end, point), normal)
        if before * after > 0 or abs(after) < 1:
            return math.inf
        aside = sub(along(start, sub(end, start), before / (before - after)), point)
    else:
        direction = unit(sub(end, start))
        aside = sub(along(start, direction, dot(sub(point, start), direction)), point)
    return dot(aside, aside)


@inline
def _misses(
    panorama: Panorama, point: Vector, normal: Vector, radius: float, is_remnant: bool
) -> float:
    """A surfel is missed if a ray goes through it, and no return around it is as near as it is."""
    origin = position(panorama.poses[0])
    if len(panorama.poses) > 1:
        column = direction_bin(sub(point, origin), 1e9) & (p.COLUMNS - 1)
        origin = position(panorama.poses[panorama.column_poses[column]])
    ray = sub(point, origin)
    length = math.sqrt(dot(ray, ray)) + 1e-6
    at, reach = direction_bin(ray, length), int(UPRIGHT_RADIUS / p.BIN_RAD / length) + 1
    across, upwards, nearest = min(max(reach, 2), 16), min(reach, 8), math.inf
    for i in range(2 * upwards + 1):  # from the middle outwards, where a return is most likely
        line = at // p.COLUMNS + (i + 1) // 2 * (1 - 2 * (i & 1))
        for k in range(2 * across + 1):
            found = p.look(panorama, line, at + (k + 1) // 2 * (1 - 2 * (k & 1)))
            if found != 0:
                end = row(panorama.points, abs(found) - 1, 0)
                if dot(sub(end, origin), sub(end, origin)) < (length + 0.9) ** 2:
                    return 0.0
                start = p.origin_of(panorama, abs(found) - 1)
                nearest = min(nearest, _passing(start, end, point, normal))
    if nearest > 0.75:
        return 0.0
    for up in range(
        -1, -1 if is_remnant else 2, 2
    ):  # the next rings may be far off, and still on the same thing
        other = sub(p.point_at(panorama, p.neighbour(panorama, at, up, 0, upwards + 1)), origin)
        if abs(math.sqrt(dot(other, other)) - length) < 1.5:
            return 0.0
    return 1.0 if nearest < radius * radius else REMNANT_MISS if is_remnant else h.NEAR_MISS


@kernel
def count_misses(
    blocks: b.Blocks, anchor: Vector, panorama: Panorama, found: Array, thin_radius: float
) -> None:
    for block in found:
        for z in range(8):
            word = blocks.masks[block, b.OBSERVED, z]
            while word:
                index = 64 * z + b.lowest_bit(word)
                word ^= 1 << (index & 63)
                slot = b.slot_of(blocks, block, index)
                normal = unit(row(blocks.surfels, slot, b.NORMAL))
                is_remnant = blocks.surfels[slot, b.THIN] < 0
                if is_remnant and normal[2] < 0.9:
                    normal = (1.0, 0.0, 0.0)  # any upright one: only ground is spared a skimming
                radius = LEVEL_RADIUS if abs(normal[2]) > 0.7 else UPRIGHT_RADIUS
                radius = thin_radius if blocks.surfels[slot, b.THIN] > 0.5 else radius
                point = sub(b.point_of(blocks, block, index), anchor)
                misses = _misses(panorama, point, normal, radius, is_remnant)
                if misses:
                    b.weaken(blocks, block, index, misses)
