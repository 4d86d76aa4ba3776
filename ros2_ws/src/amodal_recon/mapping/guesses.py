"""Puts fitted and predicted surface into the map, only where nothing better is known."""

import math
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from amodal_recon.geometry.cells import MISSING, find
from amodal_recon.geometry.vectors import add, along, cross, dot, floor, put, row, sub, unit
from amodal_recon.jit import Array, Vector, inline, kernel
from amodal_recon.mapping import blocks as b
from amodal_recon.mapping.volume import State, Volume

ECHO_M = 0.2  # a guess this near a better surface, and parallel to it, is that surface again


class Maker(IntEnum):
    """Several can fit surface in one region, and each replaces only its own."""

    USUAL = 0  # SDRO's fits and a completer's predictions
    MONOCULAR = 1
    SCENE = 2


@dataclass
class Guess:
    """Patches of surface for one region."""

    source: State  # FITTED or PREDICTED
    region_m: Array  # (2, 3) lowest and highest corner
    points_m: Array  # (N, 3)
    normals: Array  # (N, 3) unit, of either sign
    probabilities: Array  # (N,)
    patch_m: float  # the width of each patch
    maker: Maker = Maker.USUAL


@dataclass
class Answer:
    """A guess from another node, for the map as it was in one epoch."""

    epoch: str
    guess: Guess


def write_guess(volume: Volume, guess: Guess) -> None:
    """Replace what this source and maker said before about the region's voxels."""
    if guess.source not in (State.FITTED, State.PREDICTED):
        raise ValueError("only a sensor makes observations")
    low, high = np.rint(volume.to_voxels(guess.region_m)).astype(np.int64)
    width = guess.patch_m / volume.voxel_m
    across = math.ceil(width / 0.6)
    most = min(len(guess.points_m) * across**2, math.prod((high - low).tolist()))
    blocks = volume.edit(min(most, math.prod(((high - low) // 8 + 2).tolist())), most)
    author = int(guess.source), int(guess.maker)
    _erase(blocks, *author, low, high)
    patches = np.c_[volume.to_voxels(guess.points_m), guess.normals, guess.probabilities]
    echo = max(round(ECHO_M / volume.voxel_m), 1)
    _stamp(blocks, *author, low, high, patches, width, across, echo)


def forget_guesses(volume: Volume, source: State) -> None:
    blocks, count = volume.edit(), volume.block_count
    changed = np.flatnonzero(blocks.masks[:count, source].any(axis=1))
    blocks.changed[changed] = blocks.stirred[changed >> b.GROUP_BITS] = volume.revision
    blocks.masks[:count, source] = 0


@inline
def _inside(voxel: Vector, low: Array, high: Array) -> bool:
    x, y, z = voxel
    return low[0] <= x < high[0] and low[1] <= y < high[1] and low[2] <= z < high[2]


@kernel
def _erase(blocks: b.Blocks, source: int, maker: int, low: Array, high: Array) -> None:
    for k in range(low[2] >> 3, (high[2] >> 3) + 1):
        for j in range(low[1] >> 3, (high[1] >> 3) + 1):
            for i in range(low[0] >> 3, (high[0] >> 3) + 1):
                block = find(blocks.table, (i, j, k))
                for z in range(0 if block == MISSING else 8):
                    word = blocks.masks[block, source, z]
                    while word:
                        bit = b.lowest_bit(word)
                        word ^= 1 << bit
                        made_by = blocks.surfels[b.slot_of(blocks, block, 64 * z + bit), b.MAKER]
                        if made_by == maker and _inside(
                            b.voxel_of(blocks, block, 64 * z + bit), low, high
                        ):
                            blocks.masks[block, source, z] ^= 1 << bit
                            b.touch(blocks, block)


@inline
def _is_echo(blocks: b.Blocks, point: Vector, normal: Vector, source: int, reach: int) -> bool:
    for step in range(-reach, reach + 1):
        voxel = floor(along(point, normal, step))
        block, index = find(blocks.table, b.block_cell(voxel)), b.index_in_block(voxel)
        if b.state_of(blocks, block, index) < source:
            seen = unit(row(blocks.surfels, b.slot_of(blocks, block, index), b.NORMAL))
            if abs(dot(seen, normal)) > 0.7:
                return True
    return False


@kernel
def _stamp(
    blocks: b.Blocks,
    source: int,
    maker: int,
    low: Array,
    high: Array,
    patches: Array,
    width: float,
    across: int,
    echo: int,
) -> None:
    for i in range(len(patches)):
        centre, normal, probability = row(patches, i, 0), row(patches, i, 3), patches[i, 6]
        first = unit(cross(normal, (0.0, 0.0, 1.0) if abs(normal[2]) < 0.7 else (1.0, 0.0, 0.0)))
        second = cross(normal, first)
        for k in range(across * across):
            u, v = (k % across + 0.5) / across - 0.5, (k // across + 0.5) / across - 0.5
            point = along(along(centre, first, u * width), second, v * width)
            voxel, lift = floor(point), 0
            if source == b.FITTED and b.state_at(blocks, voxel) == b.FREE:
                lift = b.skimmed_side(normal[2])
                voxel = add(voxel, (0, 0, -lift))
            if not _inside(voxel, low, high):
                continue
            block, index = b.add_block(blocks, b.block_cell(voxel)), b.index_in_block(voxel)
            state = b.state_of(blocks, block, index)
            if state == b.FREE or state < source:
                continue
            slot = b.slot_of(blocks, block, index)
            if state == source and blocks.surfels[slot, b.STRENGTH] >= np.float32(probability):
                continue
            if not _is_echo(blocks, point, normal, source, echo):
                slot = b.claim(blocks, block, index, source)
                b.set_offset(blocks, slot, sub(point, floor(point)))
                blocks.surfels[slot, b.OFFSET + 2] += lift
                put(blocks.surfels, slot, b.NORMAL, normal)
                blocks.surfels[slot, b.STRENGTH] = probability
                blocks.surfels[slot, b.MAKER] = maker
                b.touch(blocks, block)
