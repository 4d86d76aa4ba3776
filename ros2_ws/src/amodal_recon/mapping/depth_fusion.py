"""Depth images: hits and free space, found at the same time."""

from collections.abc import Callable
from concurrent.futures import Future

import numpy as np

from amodal_recon.geometry.poses import invert
from amodal_recon.jit import (
    Array,
    Vector,
    plain,
    spread,
    together,
)
from amodal_recon.mapping import hits as h
from amodal_recon.mapping.blocks import OBSERVED
from amodal_recon.mapping.depth_carving import blocks_in_view, carve_blocks, open_blocks
from amodal_recon.mapping.depth_hits import orient, sample_pixels
from amodal_recon.mapping.depth_view import TILE, View, tile_ranges
from amodal_recon.mapping.remnants import mark_remnants
from amodal_recon.mapping.volume import Volume
from amodal_recon.sensors.frames import DepthFrame

RIM_M = 0.02
NOISE_PER_M = 0.004  # times depth squared: about 2.5 sigma of a structured-light or stereo camera


def fuse_depth(
    volume: Volume,
    frame: DepthFrame,
    anchor: Vector,
    pose: Array,
    range_voxels: tuple[float, float],
    paint: Callable[[Array], Array],
    threads: int,
) -> tuple[Array, Array]:
    """Clear the space that the image saw through. Returns its hits, and their colours."""
    depth = plain(frame.depth, np.uint16)
    unit_voxels, noise = frame.metres_per_unit / volume.voxel_m, NOISE_PER_M * volume.voxel_m
    lengths = *range_voxels, noise, RIM_M / volume.voxel_m
    view = View(depth, unit_voxels, *frame.camera.intrinsics, pose, invert(pose), *lengths)
    height, width = depth.shape
    tiles = np.empty((2, -(-height // TILE), -(-width // TILE)), np.uint16)
    tile_ranges(depth, np.empty((2, tiles.shape[2] * TILE), np.uint16), tiles)

    binned: Future[Array] = Future()

    def sample() -> Array:
        try:
            points, pixels = np.empty((depth.size, 3), np.float32), np.empty(depth.size, np.int32)
            hits, samples = h.bin_points(points[: sample_pixels(view, tiles, points, pixels)])
            binned.set_result(hits)
        finally:
            binned.cancel()  # or, after an error, the other thread would wait for ever
        orient(view, hits, pixels[samples])
        return hits

    def carve_and_paint() -> Array:
        cells = blocks_in_view(view, tiles[1], anchor)
        blocks, found = volume.edit(len(cells)), np.empty(len(cells), np.int32)

        def carve(i: int, j: int) -> None:
            scratch = np.empty((5, 64), np.float32)
            carve_blocks(blocks, anchor, view, depth.ravel(), found[i:j], scratch)

        count = open_blocks(blocks, cells, found)
        paged = found[:count][blocks.page.take(found[:count]) > 0]
        before = blocks.masks[paged, OBSERVED]
        spread(carve, count, max(threads - 1, 1), 500)
        mark_remnants(blocks, paged, before)
        return paint(binned.result())

    hits, colours = together([sample, carve_and_paint], threads)
    return hits, colours
