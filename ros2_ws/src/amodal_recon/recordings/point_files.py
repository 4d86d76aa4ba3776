"""The points of one cloud in any format that `fit` takes."""

import re
from itertools import chain, islice
from pathlib import Path

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.jit import Array
from amodal_recon.recordings import cloud_files
from amodal_recon.recordings.tables import cells_of
from amodal_recon.sensors.clouds import check_count

TEXT, LAS = (".xyz", ".csv", ".tsv", ".txt", ".pts", ".asc"), (".las", ".laz")
CHUNK = 500_000  # rows
_AXES = ("x|east(ing)?", "y|north(ing)?", "z|height|elev(ation)?|alt(itude)?")
_COMMENT = re.compile(r"[/%]|#(?!(N/A|[A-Z/0]+[!?])[,;|\t])")  # not a spreadsheet's error cell
_BLANK = " \t\r\n,;|\"'\xa0"


def read_points(path: Path) -> Array:
    """(N, 3) in the file's own units and precision."""
    suffix = path.suffix.lower()
    try:
        if suffix in cloud_files.SUFFIXES:
            return cloud_files.read_cloud(path, 0).points
        if suffix in TEXT + LAS:
            return _read_las(path) if suffix in LAS else _read_text(path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as that.") from None
    known = ", ".join(cloud_files.SUFFIXES + LAS + TEXT)
    raise InputError(f"{path.name} is not a cloud: its name should end in one of {known}.")


def _read_las(path: Path) -> Array:
    import laspy
    import lazrs

    try:
        with laspy.open(path, read_evlrs=False) as file:
            check_count(count := file.header.point_count)
            parts = [np.c_[part.x, part.y, part.z] for part in file.chunk_iterator(CHUNK)]
        if sum(map(len, parts)) != count:
            raise ValueError
    except (laspy.LaspyException, lazrs.LazrsError, ValueError, EOFError):
        raise InputError(f"{path.name} is cut short, or is not a LAS file.") from None
    return np.concatenate([np.empty((0, 3)), *parts])


def _is_number(cell: str) -> bool:
    return bool(re.fullmatch(r"[-+]?(nan|inf|(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)", cell, re.I))


def _is_data(line: str) -> bool:
    """Also a row with one spoilt cell, so that it is reported and not taken for a title."""
    numbers = list(filter(_is_number, cells_of(line.lstrip("#"))))
    return not _COMMENT.match(line) and (len(numbers) > 2 or sum("." in n for n in numbers) > 1)


def _read_text(path: Path) -> Array:
    with path.open(encoding="utf-8-sig") as file:
        lines, header = ((n, line) for n, line in enumerate(file, 1) if line.strip(_BLANK)), ""
        for first in lines:
            if _is_data(first[1]):
                break
            header = first[1]
        else:
            raise InputError(f"{path} has no rows with x, y and z.")
        width, named = len(cells_of(first[1].strip(_BLANK))), _named_columns(header)
        rows = (
            row for row in chain([first], lines) if not _COMMENT.match(row[1]) and row[1] != header
        )
        parts: list[Array] = []
        while chunk := list(islice(rows, CHUNK)):
            check_count(len(parts) * CHUNK + len(chunk))
            if not parts:
                columns = named or _first_coordinates(path, chunk[:100], width)
            parts.append(_parse(path, chunk, columns))
    return np.concatenate(parts)


def _named_columns(header: str) -> list[int]:
    plain = re.sub(r"\[.*?\]|\(.*?\)", "", header.lower().lstrip("#/% ")).strip()
    names = re.split(r"\s*[,;|\t]\s*" if re.search(r"[,;|\t]", plain) else r"\s+", plain)
    found = [
        [i for i, name in enumerate(names) if re.fullmatch(rf"\W*({axis})(_?m)?\W*", name)]
        for axis in _AXES
    ]
    return [columns[0] for columns in found] if all(found) else []


def _first_coordinates(path: Path, rows: list[tuple[int, str]], width: int) -> list[int]:
    """With no header: the first three columns, after one that names or counts the points."""
    table = [cells_of(line) for _, line in rows]
    labels = [cells[0] for cells in table]
    counts = all(map(str.isdigit, labels)) and set(np.diff(list(map(int, labels)))) == {1}
    first = int(width > 3 and (counts or not _is_number(labels[0])))
    is_split = width >= 6 and all(re.fullmatch(r"-?\d+", cell) for cell in table[0])
    if is_split and "," in rows[0][1] and any(re.match(r"0\d", cells[1]) for cells in table):
        raise InputError(f"{path} has commas both between and within its numbers.")
    return [first, first + 1, first + 2]


def _parse(path: Path, rows: list[tuple[int, str]], columns: list[int]) -> Array:
    sample = "".join(line for _, line in rows[:20])
    separator = next((mark for mark in ";|\t" if mark in sample), None)
    if not separator and not re.search(r"\d +[-+]?\d", sample) and "," in sample:
        separator = ","
    text = "".join(line.lstrip("#") for _, line in rows).replace("\xa0", " ")
    text = text if separator == "," else text.replace(",", ".")
    lines = text.removesuffix("\n").split("\n")

    def load(part: list[str]) -> Array:
        return np.loadtxt(part, delimiter=separator, usecols=columns, quotechar='"', ndmin=2)

    try:
        return load(lines)
    except ValueError:
        low, high = 0, len(lines)
    while high - low > 1:  # numpy's message does not count the lines that were left out
        try:
            load(lines[low : (middle := (low + high) // 2)])
            low = middle
        except ValueError:
            high = middle
    number, line = rows[low]
    raise InputError(f"{path}, line {number}: {line.strip()[:60]!r} has no numbers for x, y and z.")
