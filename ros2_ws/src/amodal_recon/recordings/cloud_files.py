"""KITTI .bin, PCD and PLY point clouds."""

import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.jit import Array, i64, kernel
from amodal_recon.ply_files import ply_counts, read_ply
from amodal_recon.sensors.clouds import Cloud, check_count, cloud_from_records

SUFFIXES = (".bin", ".pcd", ".ply")
_KITTI = np.dtype([(name, "<f4") for name in ("x", "y", "z", "intensity")])
_LZF_MAX_RATIO = 88


def read_cloud(path: Path, stamp_s: float) -> Cloud:
    try:
        with path.open("rb") as file:
            if path.suffix.lower() == ".pcd":
                records = _read_pcd(file)
            elif path.suffix.lower() == ".ply":
                check_count(ply_counts(path).get(b"vertex", 0))
                records = read_ply(path)["vertex"].data
            else:
                check_count(path.stat().st_size // _KITTI.itemsize)
                records = np.frombuffer(file.read(), _KITTI)
    except OSError as error:
        raise InputError(f"cannot read {path.name}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError, IndexError, MemoryError, struct.error):
        raise InputError(f"{path.name} is cut short, or is not a {path.suffix} cloud.") from None
    return cloud_from_records(records, stamp_s)


def _read_pcd(file: BinaryIO) -> Array:
    header: dict[str, list[str]] = {}
    while "DATA" not in header:
        line = file.readline(4096)
        if not line or len(header) > 30:
            raise ValueError
        if (words := line.decode("utf-8-sig").split()) and not words[0].startswith("#"):
            header[words[0].upper()] = words[1:]
    count = int(header["POINTS"][0]) if "POINTS" in header else -1
    count = count if count >= 0 else int(header["WIDTH"][0]) * int(header["HEIGHT"][0])
    check_count(count)
    repeats = [int(n) for n in header.get("COUNT", ["1"] * len(header["FIELDS"]))]
    columns = zip(header["FIELDS"], header["TYPE"], header["SIZE"], repeats, strict=True)
    dtype = np.dtype(
        [
            (name, f"<{kind.lower()}{int(size)}") if n == 1 and name != "_"
            else (f"_{i}", f"<{kind.lower()}{int(size)}", (n,))
            for i, (name, kind, size, n) in enumerate(columns)
        ]
    )  # fmt: skip
    if dtype.hasobject or dtype.itemsize > 1 << 16:
        raise ValueError
    layout = header["DATA"][0].lower()
    if layout == "binary":
        return np.frombuffer(file.read(), dtype, count)
    if layout == "ascii":
        records = np.loadtxt(file, dtype, ndmin=1) if count else np.empty(0, dtype)
        if len(records) != count:
            raise ValueError
        return records
    packed_size, size = struct.unpack("<II", file.read(8))
    packed = np.frombuffer(file.read(), np.uint8, packed_size).copy()
    if size != count * dtype.itemsize or size > _LZF_MAX_RATIO * packed_size:
        raise ValueError
    data, records, start = np.empty(size, np.uint8), np.empty(count, dtype), 0
    if not _unpack_lzf(packed, data):
        raise ValueError
    for name in dtype.names or ():  # stored field by field
        records[name] = np.frombuffer(data, dtype[name], count, start)
        start += count * dtype[name].itemsize
    return records


@kernel
def _unpack_lzf(packed: Array, out: Array) -> bool:
    """LZF is runs of literal bytes, and copies of earlier output."""
    read, written = 0, 0
    while read < len(packed):
        control = i64(packed[read])
        length, extra = (control >> 5) + 2, 1 + (control >> 5 == 7)
        if control < 32:
            length = extra = control + 1
        if read + extra >= len(packed):
            return False
        source, start = packed, read + 1
        if control >= 32:
            length += packed[read + 1] if extra == 2 else 0
            source, start = out, written - ((control & 31) << 8) - packed[read + extra] - 1
        if start < 0 or written + length > len(out):
            return False
        for i in range(length):
            out[written + i] = source[start + i]
        read, written = read + 1 + extra, written + length
    return written == len(out)
