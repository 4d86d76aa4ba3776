"""Moves the map when localisation jumps, so that walls do not double."""

import numpy as np
from scipy.spatial.transform import Rotation

from amodal_recon.geometry import poses
from amodal_recon.geometry.vectors import add, floor, move, row, sub
from amodal_recon.jit import Array, kernel
from amodal_recon.mapping import blocks as b
from amodal_recon.mapping.volume import State, Volume
from amodal_recon.sensors.frames import Jump

# A jump within these, for each metre since the last, closes a loop. A larger one relocalises.
DRIFT_M, DRIFT_RAD = 0.05, 0.005
TURN_REACH_M = 10.0  # of travel; an error of heading now says little about older places


def repose(volume: Volume, jump: Jump) -> Volume:
    """The map under the new estimate. Guesses are dropped."""
    moved = Volume(volume.voxel_m)
    moved.frame = volume.frame
    if not volume.track:
        return moved
    track = np.array(volume.track)
    moves = _moves(track[:, -1], volume.corrected_at_m, jump)

    def moves_at(travel_m: Array) -> Array:
        return moves[np.searchsorted(track[:, -1], travel_m - 0.05).clip(0, len(track) - 1)]

    count = volume.block_count
    forward = moves_at(volume.blocks.travel[:count])
    forward[:, :3, 3] /= volume.voxel_m
    for start in range(0, count, 4096):  # each can reach 27 blocks; reserve for a few at a time
        part = forward[start : start + 4096]
        _move_free(volume.blocks, start, part, poses.invert(part), moved.edit(27 * len(part)))

    surfels = volume.surfels()
    seen = np.flatnonzero(surfels.sources == State.OBSERVED)
    for part in np.array_split(seen, len(seen) // 50_000 + 1):
        values = surfels.values[part]
        each = moves_at(values[:, b.TRAVEL])
        points_m = np.einsum("nij,nj->ni", each[:, :3, :3], surfels.points_m[part]) + each[:, :3, 3]
        normals = values[:, b.NORMAL : b.NORMAL + 3]
        normals[:] = np.einsum("nij,nj->ni", each[:, :3, :3], normals)
        blocks = moved.edit(len(part), len(part))
        _add_surfels(blocks, moved.to_voxels(points_m), values, surfels.colours[part])

    for pose, point in zip(moves, volume.track, strict=True):
        x, y, z = poses.transform(pose, np.array(point[:3])).tolist()
        base_z = point.base_z + z - point.sensor_z
        moved.track.append(point._replace(x=x, y=y, sensor_z=z, base_z=base_z))
    moved.corrected_at_m = moved.blocks.odometer[0] = volume.track[-1].travel
    return moved


def _moves(travel_m: Array, corrected_at_m: float, jump: Jump) -> Array:
    """For each waypoint, how what was seen from there moves."""
    shift = poses.transform(jump.new_from_old, jump.robot) - jump.robot
    turn = Rotation.from_matrix(jump.new_from_old[:3, :3]).as_rotvec()
    since_m, age_m = travel_m[-1] - corrected_at_m, travel_m[-1] - travel_m
    drifted = np.linalg.norm(shift) < DRIFT_M * since_m and np.linalg.norm(turn) < DRIFT_RAD * since_m
    if jump.new_frame or not drifted:
        return np.tile(jump.new_from_old, (len(travel_m), 1, 1))
    # Drift built up on the way: the older a place, the less of the correction it needs.
    turn_share = np.clip(1 - age_m / min(since_m, TURN_REACH_M), 0, 1)[:, None]
    rotations = Rotation.from_rotvec(turn_share * turn).as_matrix()
    shifts = np.clip(1 - age_m / since_m, 0, 1)[:, None] * shift
    return poses.compose(rotations, jump.robot + shifts - rotations @ jump.robot)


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
                new.masks[target, b.FREE, index >> 6] |= 1 << (index & 63)
                new.travel[target] = max(new.travel[target], old.travel[block])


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
