"""The map: a sparse, unbounded grid of voxels that are unknown, free, or hold a surface."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from amodal_recon.errors import InputError
from amodal_recon.geometry.cells import new_table, number_cells
from amodal_recon.geometry.vectors import floor, put, row
from amodal_recon.jit import Array, kernel
from amodal_recon.mapping import blocks as b

MAX_COORDINATE_VOXELS = 2e9  # voxel indices are 32-bit
BY_BLOCK = ("cells", "masks", "page", "changed", "sensed", "travel")


class State(IntEnum):
    """What a voxel holds. The first three are the sources of a surface, best first."""

    OBSERVED = b.OBSERVED
    FITTED = b.FITTED
    PREDICTED = b.PREDICTED
    FREE = b.FREE
    UNKNOWN = b.UNKNOWN


class Waypoint(NamedTuple):
    """A place where the robot has been, in metres."""

    x: float
    y: float
    sensor_z: float
    base_z: float  # NaN where the robot has no base frame
    base_on_ground: float  # 1 if the base frame is known to lie in the ground
    travel: float  # the odometer


@dataclass
class Surfels:
    """The surface voxels of a map, by block."""

    points_m: Array  # (N, 3)
    sources: Array  # (N,) uint8 State
    values: Array  # (N, blocks.COLUMNS) float32
    colours: Array  # (N, 4) uint8

    @property
    def normals(self) -> Array:
        normals = self.values[:, b.NORMAL : b.NORMAL + 3]
        return normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-9)


class Volume:
    """Holds the data; `fusion`, `guesses` and `reposing` change it."""

    def __init__(self, voxel_m: float) -> None:
        self.voxel_m = float(voxel_m)
        self.frame = "map"
        self.track: list[Waypoint] = []
        self.laser_z_m: dict[str, float] = {}  # the height at which each level laser is fused
        self.corrected_at_m = 0.0  # the odometer when the map was last re-posed
        self.blocks = b.Blocks(
            table=new_table(1),
            cells=np.zeros((1, 3), np.int32),
            masks=np.zeros((1, 4, 8), np.int64),
            page=np.zeros(1, np.int32),
            changed=np.zeros(1, np.int64),
            sensed=np.zeros(1, np.int64),
            stirred=np.zeros(1, np.int64),
            travel=np.zeros(1, np.float32),
            slots=np.zeros((1, 512), np.int32),
            surfels=np.zeros((1, b.COLUMNS), np.float32),
            colours=np.zeros((1, 4), np.uint8),
            counts=np.array([0, 1, 1, 0], np.int64),
            odometer=np.zeros(1),
        )

    @property
    def block_count(self) -> int:
        return int(self.blocks.counts[b.BLOCKS])

    @property
    def revision(self) -> int:
        """Rises with every change."""
        return int(self.blocks.counts[b.REVISION])

    def start_new_run(self) -> float:
        """Wind the odometer on, and return a reading between the earlier run's and the next."""
        if not self.track:
            return -1.0
        self.corrected_at_m = self.blocks.odometer[0] = self.track[-1].travel + 1
        self.track.append(self.track[-1]._replace(travel=self.corrected_at_m))
        return self.corrected_at_m - 0.5

    def edit(self, blocks: int = 0, surfels: int = 0) -> b.Blocks:
        """Start a change that adds at most so many blocks and surfels, and make room for it."""
        old, grown = self.blocks, {}
        for names, used, more in (
            (BY_BLOCK, old.counts[b.BLOCKS], blocks),
            (("slots",), old.counts[b.PAGES], min(blocks, surfels)),
            (("surfels", "colours"), old.counts[b.SURFELS], surfels),
        ):
            if used + more > len(getattr(old, names[0])):
                for name in names:
                    array = getattr(old, name)
                    grown[name] = np.zeros((2 * (used + more), *array.shape[1:]), array.dtype)
                    grown[name][:used] = array[:used]
        if "cells" in grown:
            grown["table"] = number_cells(old.cells[: self.block_count], len(grown["cells"]))[0]
            grown["stirred"] = np.zeros((len(grown["cells"]) >> b.GROUP_BITS) + 1, np.int64)
            grown["stirred"][: len(old.stirred)] = old.stirred
        if grown:
            self.blocks = old._replace(**grown)
        self.blocks.counts[b.REVISION] += 1
        return self.blocks

    def blocks_since(self, revision: int, stamps: Array) -> Array:
        """The blocks whose entry in `blocks.changed` or `blocks.sensed` is after a revision."""
        groups = np.flatnonzero(self.blocks.stirred > revision)
        found = np.empty(len(groups) << b.GROUP_BITS, np.int64)
        return found[: _list_later(stamps[: self.block_count], revision, groups, found)]

    def to_voxels(self, points_m: ArrayLike) -> Array:
        """(N, 3) world points in voxel units, checked to be within the grid's reach."""
        points = np.array(points_m, float, ndmin=2, order="C") / self.voxel_m
        if points.ndim != 2 or points.shape[1] != 3:
            raise InputError(f"Points must have the shape (N, 3), not {points.shape}.")
        if not np.all(np.abs(points) < MAX_COORDINATE_VOXELS):
            limit_km = MAX_COORDINATE_VOXELS * self.voxel_m / 1000
            raise InputError(
                f"Positions must be finite and within {limit_km:.0f} km of the origin."
            )
        return points

    def states(self, points_m: ArrayLike) -> Array:
        """The State of the voxel at each of (N, 3) world points."""
        points = self.to_voxels(points_m)
        states = np.empty(len(points), np.uint8)
        _read_states(self.blocks, points, states)
        return states

    def surfel_rows(self) -> Array:
        """The rows of `blocks.surfels` that are in use, by block."""
        slots = np.empty(self.blocks.counts[b.SURFELS], np.int32)
        return slots[: _list_surfels(self.blocks, np.empty((0, 3)), np.empty(0, np.uint8), slots)]

    def surfels(self) -> Surfels:
        most = int(self.blocks.counts[b.SURFELS])
        points, sources = np.empty((most, 3)), np.empty(most, np.uint8)
        slots = np.empty(most, np.int32)
        count = _list_surfels(self.blocks, points, sources, slots)
        return Surfels(
            points[:count] * self.voxel_m,
            sources[:count],
            self.blocks.surfels[slots[:count]],
            self.blocks.colours[slots[:count]],
        )


@kernel
def _list_later(stamps: Array, revision: int, groups: Array, found: Array) -> int:
    count = 0
    for group in groups:
        for block in range(group << b.GROUP_BITS, min(group + 1 << b.GROUP_BITS, len(stamps))):
            found[count] = block
            count += stamps[block] > revision
    return count


@kernel
def _read_states(blocks: b.Blocks, points: Array, states: Array) -> None:
    for i in range(len(points)):
        states[i] = b.state_at(blocks, floor(row(points, i, 0)))


@kernel
def _list_surfels(blocks: b.Blocks, points: Array, sources: Array, slots: Array) -> int:
    count = 0
    for block in range(blocks.counts[b.BLOCKS]):
        for z in range(8):
            word = b.surface_word(blocks, block, z)
            while word:
                bit = b.lowest_bit(word)
                word ^= 1 << bit
                if len(points):
                    put(points, count, 0, b.point_of(blocks, block, 64 * z + bit))
                    sources[count] = b.state_of(blocks, block, 64 * z + bit)
                slots[count] = b.slot_of(blocks, block, 64 * z + bit)
                count += 1
    return count
