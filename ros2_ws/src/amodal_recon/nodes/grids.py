"""Grids as messages."""

import numpy as np
from map_msgs.msg import OccupancyGridUpdate
from nav_msgs.msg import OccupancyGrid
from std_msgs.msg import Header

from amodal_recon.errors import InputError
from amodal_recon.live.grid_feed import Piece
from amodal_recon.live.live_map import OtherMap
from amodal_recon.sensors.headers import Message, frame_of


def from_piece(piece: Piece, stamp: Message) -> OccupancyGrid | OccupancyGridUpdate:
    header, (height, width) = Header(stamp=stamp, frame_id=piece.frame), piece.values.shape
    if piece.cells is None:
        message = OccupancyGrid(header=header)
        info, origin = message.info, message.info.origin
        info.map_load_time, info.resolution = stamp, piece.resolution_m
        info.width, info.height = width, height
        (origin.position.x, origin.position.y), origin.orientation.w = piece.origin_m, 1.0
    else:
        x, y = piece.cells[:2]
        message = OccupancyGridUpdate(header=header, x=x, y=y, width=width, height=height)
    message.data.frombytes(np.ascontiguousarray(piece.values).data.cast("B"))
    return message


def to_other_map(grid: OccupancyGrid) -> OtherMap:
    info, corner = grid.info, grid.info.origin.position
    placed = 0.001 < info.resolution < 100 and abs(corner.x) + abs(corner.y) < 2e7
    if not (placed and 0 < len(grid.data) == info.width * info.height):
        raise InputError("the grid's data, size, resolution and origin do not fit together.")
    free = np.frombuffer(grid.data, np.int8).reshape(info.height, info.width) == 0
    return OtherMap(frame_of(grid), (corner.x, corner.y), info.resolution, free)
