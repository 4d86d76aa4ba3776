"""Moves the map when localisation jumps, so that walls do not double."""

import numpy as np
from scipy.spatial.transform import Rotation

from amodal_recon.geometry import poses
from amodal_recon.geometry.cells import MISSING, cell_at
from amodal_recon.geometry.vectors import add, floor, move, row, sub
from amodal_recon.jit import Array, kernel
from amodal_recon.mapping import blocks as b
from amodal_recon.mapping.volume import State, Volume
from amodal_recon.sensors.frames import Jump

# A jump within these, for each metre since the last, closes a loop. A larger one relocalises.
DRIFT_M, DRIFT_RAD = 0.05, 0.005
SAME_PLACE_M = 0.05  # of the odometer, which blocks hold as float32
TURN_REACH_M = 10.0  # of travel; an error of heading now says little about older places


class Correction:
    """How each part of a map has to move. What was seen before `settled_m` of travel stays."""

    def __init__(self, volume: Volume, jump: Jump, settled_m: float = -1.0) -> None:
        self._volume = volume
        self._travel_m = np.array([point.travel for point in volume.track])
        self._moves = moves_along(self._travel_m, volume.corrected_at_m, jump)
        if not jump.new_frame:
            self._moves[self._travel_m < settled_m] = np.eye(4)

    def at(self, travel_m: Array) -> Array:
        """(N, 4, 4) new from old, for what was seen at these odometer readings."""
        waypoints = np.searchsorted(self._travel_m, travel_m - SAME_PLACE_M)
        return self._moves[np.minimum(waypoints, len(self._moves) - 1)]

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
        for start in range(0, old.block_count, 2048):  # a few at a time: each can reach 27 blocks
            forward = self.at(old.blocks.travel[start : min(start + 2048, old.block_count)])
            forward[:, :3, 3] /= old.voxel_m
            blocks = new.edit(27 * len(forward))
            _move_free(old.blocks, start, forward, poses.invert(forward), blocks)

        surfels = old.surfels()
        seen = np.flatnonzero(surfels.sources == State.OBSERVED)
        for part in np.array_split(seen, len(seen) // 50_000 + 1):
            values = surfels.values[part]
            each, normals = self.at(values[:, b.TRAVEL]), values[:, b.NORMAL : b.NORMAL + 3]
            normals[:] = np.einsum("nij,nj->ni", each[:, :3, :3], normals)
            turned_m = np.einsum("nij,nj->ni", each[:, :3, :3], surfels.points_m[part])
            points = new.to_voxels(turned_m + each[:, :3, 3])
            _add_surfels(new.edit(len(part), len(part)), points, values, surfels.colours[part])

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
                    b.copy_surfel(blocks, block, index, taken, to)
                    blocks.masks[block, b.OBSERVED, z] ^= 1 << (index & 63)
        if to != MISSING:
            for z in range(8):
                blocks.masks[block, b.FITTED, z] = blocks.masks[block, b.PREDICTED, z] = 0
            b.touch(blocks, block)
            b.sense(blocks, block)


@kernel
def _move_free(old: b.Blocks, start: int, forward: Array, back: Array, new: b.Blocks) -> None:
    """A voxel is free if its centre comes from a free voxel."""
    for i in range(len(forward)):
        block, anything = start + i, 0
        for z in range(8):
            anything |= old.masks[block, b.FREE, z]
        corner = b.voxel_of(old, block, 0)
        low = sub(floor(move(forward[i], add(corner, (4.0, 4.0, 4.0)))), (7, 7, 7))
        for k in range(15**3 if anything else 0):
            voxel = add(low, (k % 15, k // 15 % 15, k // 225))
            x, y, z = sub(floor(move(back[i], add(voxel, (0.5, 0.5, 0.5)))), corner)
            if 0 <= x | y | z < 8 and old.masks[block, b.FREE, z] >> (8 * y + x) & 1:
                target, index = b.add_block(new, b.block_cell(voxel)), b.index_in_block(voxel)
                travel_m = max(new.travel[target], old.travel[block])
                b.see_through(new, target, index >> 6, 1 << (index & 63))
                new.travel[target] = travel_m


@kernel
def _add_surfels(blocks: b.Blocks, points: Array, values: Array, colours: Array) -> None:
    for i in range(len(points)):
        voxel = floor(row(points, i, 0))
        block = b.add_block(blocks, b.block_cell(voxel))
        slot = b.claim(blocks, block, b.index_in_block(voxel), b.OBSERVED)
        for column in range(b.COLUMNS):
            blocks.surfels[slot, column] = values[i, column]
        for channel in range(4):
            blocks.colours[slot, channel] = colours[i, channel]
        b.set_offset(blocks, slot, sub(row(points, i, 0), voxel))
        b.touch(blocks, block)
