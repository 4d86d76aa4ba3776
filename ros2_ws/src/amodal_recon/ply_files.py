"""Opens a PLY file, without making room for more than it can hold."""

import re
from pathlib import Path

from plyfile import PlyData, PlyParseError

from amodal_recon.errors import InputError

HEADER_BYTES = 1 << 16


def ply_header(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(HEADER_BYTES).partition(b"end_header")[0]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None


def ply_counts(path: Path) -> dict[bytes, int]:
    """The rows that the header promises, by element."""
    found = re.findall(rb"\belement\s+(\S+)\s+\+?(\d{1,99})", ply_header(path))
    return {name: int(count) for name, count in found}


def read_ply(path: Path, has_only_triangles: bool = False) -> PlyData:
    """To know that it has only triangles makes it a hundred times quicker."""
    lists = {"face": {"vertex_indices": 3}} if has_only_triangles else {}
    try:
        if sum(ply_counts(path).values()) <= path.stat().st_size:
            return PlyData.read(path, known_list_len=lists)
    except (PlyParseError, ValueError, TypeError, MemoryError, OverflowError):
        pass
    raise InputError(f"{path} is cut short, or is not a PLY file.")
