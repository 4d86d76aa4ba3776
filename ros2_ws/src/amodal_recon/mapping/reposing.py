"""Moves the map when localisation jumps, so that walls do not double."""

import math

import numpy as np
from scipy.spatial.transform import Rotation

from amodal_recon.geometry import poses
from amodal_recon.geometry.cells import MISSING, cell_at
from amodal_recon.geometry.vectors import add, floor, move, put, rotate, row, sub
from amodal_recon.jit import Array, inline, kernel
from amodal_recon.mapping import blocks as b
from amodal_recon.mapping.volume import Volume
from amodal_recon.sensors.frames import Jump

# A jump within these, for each metre since the last, closes a loop. A larger one relocalises.
DRIFT_M, DRIFT_RAD = 0.05, 0.005
STEP_BLOCKS = 256
SAME_PLACE_M = 0.05  # of the odometer, which blocks hold as float32
TURN_REACH_M = 10.0  # of travel; an error of heading now says little about older places


class Correction:
    """How each part of a map has to move. What was seen before `settled_m` of travel stays."""

    def __init__(self, volume: Volume, jump: Jump, settled_m: float = -1.0) -> None:
        self._volume = volume
        self._travel_m = np.array([point.travel for point in volume.track], float)
        self._moves = moves_along(self._travel_m, volume.corrected_at_m, jump)
        volume.to_voxels(poses.transform(jump.new_from_old, jump.robot))  # refuses an absurd one
        if not jump.new_frame:
            self._moves[self._travel_m < settled_m] = np.eye(4)

    def at(self, travel_m: Array) -> Array:
        """(N, 4, 4) new from old, for what was seen at these odometer readings."""
        return self._moves[self._waypoints(travel_m)]

    def _waypoints(self, travel_m: Array) -> Array:
        return np.searchsorted(self._travel_m[:-1], travel_m - SAME_PLACE_M)

    def moved(self) -> Volume:
        """The map under the new estimate, without guesses where it moved.

        If most of it stays, it is changed in place, at the cost of the rest.
        """
        volume, other = self._volume, Volume(self._volume.voxel_m)
        staying = int(np.argmax(np.abs(self._moves - np.eye(4)).max(axis=(1, 2)) > 1e-9))
        old, new = volume, other
        if 2 * staying > len(self._moves):
            taken = other.edit(volume.block_count, int(volume.blocks.counts[b.SURFELS]))
            _take_out(volume.edit(), self._travel_m[staying - 1] + SAME_PLACE_M, taken)
            old, new = other, volume
        moves = self._moves.copy()
        moves[:, :3, 3] /= old.voxel_m
        new.edit(2 * old.block_count, int(old.blocks.counts[b.SURFELS]))  # to grow only once
        for start in range(0, old.block_count, STEP_BLOCKS):
            stop = min(start + STEP_BLOCKS, old.block_count)
            forward = moves[self._waypoints(old.blocks.travel[start:stop])]
            blocks = new.edit(27 * len(forward))  # as many as they can reach
            _move_free(old.blocks, start, forward, poses.invert(forward), blocks)
        for start in range(0, old.block_count, STEP_BLOCKS):
            seen = old.blocks.masks[start : min(start + STEP_BLOCKS, old.block_count), b.OBSERVED]
            count = int(np.count_nonzero(np.unpackbits(seen.view(np.uint8))))
            blocks = new.edit(count, count)
            _move_surfels(old.blocks, start, len(seen), self._travel_m, moves, blocks)
        track = []
        for pose, point in zip(self._moves, volume.track, strict=True):
            x, y, z = poses.transform(pose, np.array(point[:3])).tolist()
            base_z = point.base_z + z - point.sensor_z
            track.append(point._replace(x=x, y=y, sensor_z=z, base_z=base_z))
        rise_m = track[-1].sensor_z - volume.track[-1].sensor_z
        new.frame, new.track = volume.frame, track
        new.laser_z_m = {name: z + rise_m for name, z in volume.laser_z_m.items()}
        new.corrected_at_m = new.blocks.odometer[0] = track[-1].travel
        return new


def moves_along(travel_m: Array, corrected_at_m: float, jump: Jump) -> Array:
    """For each waypoint, how what was seen from there moves."""
    shift = poses.transform(jump.new_from_old, jump.robot) - jump.robot
    turn = Rotation.from_matrix(jump.new_from_old[:3, :3]).as_rotvec()
    since_m, age_m = travel_m[-1] - corrected_at_m, travel_m[-1] - travel_m
    drifted = (
        np.linalg.norm(shift) < DRIFT_M * since_m and np.linalg.norm(turn) < DRIFT_RAD * since_m
    )
    if jump.new_frame or not drifted:
        return np.tile(jump.new_from_old, (len(travel_m), 1, 1))
    # Drift built up on the way: the older a place, the less of the correction it needs.
    turn_share = np.clip(1 - age_m / min(since_m, TURN_REACH_M), 0, 1)[:, None]
    rotations = Rotation.from_rotvec(turn_share * turn).as_matrix()
    shifts = np.clip(1 - age_m / since_m, 0, 1)[:, None] * shift
    return poses.compose(rotations, jump.robot + shifts - rotations @ jump.robot)


@kernel
def _take_out(blocks: b.Blocks, after_m: float, taken: b.Blocks) -> None:
    """Move what was seen after an odometer reading into an empty map."""
    for block in range(blocks.counts[b.BLOCKS]):
        cell, to = cell_at(blocks.cells, block), MISSING
        if blocks.travel[block] > after_m:
            to = b.add_block(taken, cell)
            taken.travel[to], blocks.travel[block] = blocks.travel[block], 0
            for z in range(8):
                taken.masks[to, b.FREE, z] = blocks.masks[block, b.FREE, z]
                blocks.masks[block, b.FREE, z] = 0
        for z in range(8):
            word = blocks.masks[block, b.OBSERVED, z]
            while word:
                index = 64 * z + b.lowest_bit(word)
                word &= word - 1
                if blocks.surfels[b.slot_of(blocks, block, index), b.TRAVEL] > after_m:
                    to = b.add_block(taken, cell)
                    b.copy_surfel(blocks, b.slot_of(blocks, block, index), taken, to, index)
                    blocks.masks[block, b.OBSERVED, z] ^= 1 << (index & 63)
        if to != MISSING:
            for z in range(8):
                blocks.masks[block, b.FITTED, z] = blocks.masks[block, b.PREDICTED, z] = 0
            b.touch(blocks, block)
            b.sense(blocks, block)


@inline
def _span(pose: Array, axis: int, centre: float) -> tuple[int, int]:
    """The voxels along an axis whose centres a moved block may cover."""
    reach = 4.001 * (abs(pose[axis, 0]) + abs(pose[axis, 1]) + abs(pose[axis, 2]))
    return math.ceil(centre - reach - 0.5), math.floor(centre + reach - 0.5) + 1


@inline
def _in_block(span: tuple[int, int], cell: int) -> range:
    return range(max(span[0], 8 * cell), min(span[1], 8 * cell + 8))


@kernel
def _move_free(old: b.Blocks, start: int, forward: Array, back: Array, new: b.Blocks) -> None:
    """A voxel is free if its centre comes from a free voxel."""
    for i in range(len(forward)):
        block, anything = start + i, 0
        for z in range(8):
            anything |= old.masks[block, b.FREE, z]
        corner, pose = b.voxel_of(old, block, 0), forward[i]
        cx, cy, cz = move(pose, add(corner, (4.0, 4.0, 4.0)))
        xs, ys, zs = _span(pose, 0, cx), _span(pose, 1, cy), _span(pose, 2, cz)
        for z in range(zs[0], zs[1] if anything else zs[0]):
            for k in range(9):
                cell, word = ((xs[0] >> 3) + k % 3, (ys[0] >> 3) + k // 3, z >> 3), 0
                for y in _in_block(ys, cell[1]):
                    for x in _in_block(xs, cell[0]):
                        u, v, w = sub(floor(move(back[i], (x + 0.5, y + 0.5, z + 0.5))), corner)
                        free = old.masks[block, b.FREE, w & 7] >> (8 * (v & 7) + (u & 7))
                        word |= (free & ((u | v | w) >> 3 == 0)) << (8 * (y & 7) + (x & 7))
                if word:
                    target = b.add_block(new, cell)
                    travel_m = max(new.travel[target], old.travel[block])
                    b.see_through(new, target, z & 7, word)
                    new.travel[target] = travel_m


@kernel
def _move_surfels(
    old: b.Blocks, start: int, count: int, travel_m: Array, moves: Array, new: b.Blocks
) -> None:
    seen_m, pose = np.float32(np.nan), moves[0]
    for source in range(start, start + count):
        for z in range(8):
            word = old.masks[source, b.OBSERVED, z]
            while word:
                index, word = 64 * z + b.lowest_bit(word), word & word - 1
                was = b.slot_of(old, source, index)
                if old.surfels[was, b.TRAVEL] != seen_m:
                    seen_m = old.surfels[was, b.TRAVEL]
                    pose = moves[np.searchsorted(travel_m[:-1], seen_m - SAME_PLACE_M)]
                point = move(pose, b.point_of(old, source, index))
                block = b.add_block(new, b.block_cell(floor(point)))
                slot = b.copy_surfel(old, was, new, block, b.index_in_block(floor(point)))
                put(new.surfels, slot, b.NORMAL, rotate(pose, row(old.surfels, was, b.NORMAL)))
                b.set_offset(new, slot, sub(point, floor(point)))
                b.touch(new, block)
