"""PointCloud2 and LaserScan messages as points, with their times and colours."""

from dataclasses import dataclass

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.jit import Array
from amodal_recon.sensors.headers import Message, stamp_of

MAX_POINTS = 30_000_000
MAX_SWEEP_S = 0.6
_FIELD_TYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "f4", "f8", "i8", "u8"), 1))
_TIME_FIELDS = ("time", "t", "timestamp", "offset_time", "time_stamp", "time_offset")


@dataclass
class Cloud:
    points: Array  # (N, 3) metres, not finite where there was no return
    times_s: Array | None = None  # (N,) after the stamp
    rgb: Array | None = None
    planar: bool = False
    reach_m: float = float("inf")


def check_count(points: int) -> None:
    if points > MAX_POINTS:
        raise InputError(f"the cloud has {points:,} points, over the limit of {MAX_POINTS:,}.")


def decode_cloud(message: Message) -> Cloud:
    check_count(message.width * message.height)
    order, step = ">" if message.is_bigendian else "<", message.point_step
    fields = {f.name: f for f in message.fields if f.datatype in _FIELD_TYPES}
    data, packed = np.frombuffer(message.data, np.uint8), message.width * step
    # Several drivers fill in row_step wrongly.
    padded = packed <= message.row_step and message.row_step * message.height == len(data)
    try:
        # numpy's own checks pass an empty buffer, and overflow on a huge offset.
        if len(data) < packed * message.height or any(f.offset >= step for f in fields.values()):
            raise ValueError
        layout = {
            "names": list(fields),
            "formats": [order + _FIELD_TYPES[f.datatype] for f in fields.values()],
            "offsets": [f.offset for f in fields.values()],
            "itemsize": step,
        }
        strides = message.row_step if padded else packed, step
        dtype = np.dtype(layout)  # type: ignore[call-overload]
        records = np.ndarray((message.height, message.width), dtype, data, 0, strides)
    except (ValueError, TypeError, OverflowError):
        raise InputError("the cloud's data does not fit its size and fields.") from None
    return cloud_from_records(records, stamp_of(message))


def cloud_from_records(records: Array, stamp_s: float) -> Cloud:
    """From a structured array with x, y and z, and perhaps times and colours."""
    fields = {name.lower(): records[name] for name in records.dtype.names or ()}
    if not {"x", "y", "z"} <= fields.keys():
        raise InputError("the cloud has no x, y and z fields.")
    if not records.size:
        raise InputError("the cloud is empty.")
    points = np.empty((*records.shape, 3), np.result_type(fields["x"].dtype, np.float32))
    with np.errstate(all="ignore"):
        for axis, name in enumerate("xyz"):
            points[..., axis] = fields[name]
        times = next((fields[name].astype(float) for name in _TIME_FIELDS if name in fields), None)
        times_s = None if times is None else _seconds_after(times.ravel(), stamp_s)
    return Cloud(points.reshape(-1, 3), times_s, _colours(fields))


def _colours(fields: dict[str, Array]) -> Array | None:
    packed = fields.get("rgb", fields.get("rgba"))
    if packed is not None and packed.itemsize == 4:
        little = np.ascontiguousarray(packed, packed.dtype.newbyteorder("<"))
        return little.view(np.uint8).reshape(-1, 4)[:, 2::-1]
    for names in (("red", "green", "blue"), ("r", "g", "b")):
        if all(name in fields and fields[name].itemsize == 1 for name in names):
            return np.column_stack([fields[name].ravel() for name in names]).astype(np.uint8)
    return None


def _seconds_after(times: Array, stamp_s: float) -> Array | None:
    """Drivers differ in unit and origin. The length of a sweep tells which; None if absurd."""
    real = np.isfinite(times) & (times != 0)
    if not real.any():
        return None
    low, high = times.min(where=real, initial=np.inf), times.max(where=real, initial=-np.inf)
    for unit_s in (1, 1e-3, 1e-6, 1e-9):
        for origin_s in (0, stamp_s):
            first, last = low * unit_s - origin_s, high * unit_s - origin_s
            if last - first > 0.001 and first > -MAX_SWEEP_S and last < MAX_SWEEP_S:
                return np.where(real, times * unit_s - origin_s, 0)
    return None


def decode_scan(message: Message, clear_no_return: bool) -> Cloud:
    ranges = np.array(message.ranges, np.float32)
    check_count(len(ranges))
    sound = np.isfinite([message.angle_min, message.angle_increment]).all()
    if not (sound and message.range_max > 0 and len(ranges)):
        raise InputError("the scan is empty, or its angles or range_max are not set.")
    beams = np.arange(len(ranges))
    angles = message.angle_min + message.angle_increment * beams
    # Some drivers report "nothing there" as range_max itself.
    valid = (ranges >= message.range_min) & (ranges > 0) & (ranges < message.range_max)
    open_air = np.where(np.isposinf(ranges) & clear_no_return, 1e4, np.nan)
    ranges = np.where(valid, ranges, open_air)
    points = np.column_stack([ranges * np.cos(angles), ranges * np.sin(angles), 0 * ranges])
    timed = 0.001 < abs(message.time_increment) * len(ranges) < MAX_SWEEP_S
    times_s = message.time_increment * beams if timed else None
    return Cloud(points, times_s, planar=True, reach_m=message.range_max)
