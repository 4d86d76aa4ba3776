"""Mesh chunks as a serialised MarkerArray.

rclpy needs a Python object for each corner, 17 us a triangle. So markers are serialised with one
stand-in point, and the corners are put in its place as bytes.
"""

import struct

from geometry_msgs.msg import Point, Vector3
from rclpy.serialization import serialize_message
from std_msgs.msg import ColorRGBA, Header
from visualization_msgs.msg import Marker, MarkerArray

from amodal_recon.live.mesh_feed import Batch
from amodal_recon.mapping.volume import State

COLOURS = {
    State.OBSERVED: ColorRGBA(r=0.8, g=0.8, b=0.78, a=1.0),
    State.FITTED: ColorRGBA(r=0.35, g=0.75, b=0.45, a=1.0),
    State.PREDICTED: ColorRGBA(r=0.3, g=0.55, b=0.95, a=1.0),
}
_STAND_IN = Point(x=1e301, y=-2e302, z=3e303)
# A list's length, and then its points, which fall on a multiple of 8 bytes with no padding.
_STAND_IN_BYTES = struct.pack("<I3d", 1, _STAND_IN.x, _STAND_IN.y, _STAND_IN.z)


def serialise(batch: Batch) -> bytes:
    header = Header(frame_id=batch.frame)  # no stamp, so that a viewer uses its latest transform
    markers = [Marker(header=header, action=Marker.DELETEALL)] if batch.starts_over else []
    for part in batch.parts:
        marker = Marker(header=header, ns=part.source.name.lower(), id=part.number)
        marker.type, marker.action = Marker.TRIANGLE_LIST, Marker.DELETE
        if len(part.corners_m):
            marker.action, marker.points, marker.frame_locked = Marker.ADD, [_STAND_IN], True
            marker.scale, marker.color = Vector3(x=1.0, y=1.0, z=1.0), COLOURS[part.source]
            marker.pose.position.x, marker.pose.position.y, marker.pose.position.z = part.corner_m
        markers.append(marker)
    first, *rests = serialize_message(MarkerArray(markers=markers)).split(_STAND_IN_BYTES)
    pieces, lists = [first], [part.corners_m for part in batch.parts if len(part.corners_m)]
    for corners_m, rest in zip(lists, rests, strict=True):
        pieces += [struct.pack("<I", len(corners_m)), corners_m.tobytes(), rest]
    return b"".join(pieces)
