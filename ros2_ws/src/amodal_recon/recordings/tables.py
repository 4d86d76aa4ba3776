"""Text tables as people save them: file lists, and poses in TUM or KITTI form."""

import re
from pathlib import Path

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.geometry import poses
from amodal_recon.jit import Array
from amodal_recon.sensors.transforms import PoseSeries

POSE_TOLERANCE_S = 0.02  # the customary limit for matching the rows of TUM lists
MAX_BYTES = 1 << 30
_NUMBER = r"[-+]?(?:\d+[.,]?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_FIRST_CELL = re.compile(rf"""["']?({_NUMBER})["']?(?:$|\s*[,;|\s]\s*)""")
_FILE = re.compile(r"""["']?([^,;|\t"']+?\.(?:png|jpe?g|tiff?|pgm|bin|pcd|ply))(?![\w.])""", re.I)
_ORDER = ("x", "y", "z", "qx", "qy", "qz", "qw")


def _lines(path: Path) -> list[str]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over {MAX_BYTES >> 20} MB, the limit for a table.")
        return path.read_text("utf-8-sig").splitlines()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text: save it as that.") from None


def _rows(path: Path) -> tuple[str, list[tuple[int, str]]]:
    """The last line before the data, and the data's lines with their numbers."""
    header = ""
    rows: list[tuple[int, str]] = []
    for number, line in enumerate((line.strip(" \t,;|\xa0") for line in _lines(path)), 1):
        if line and not rows and (line[0] in "#%" or not _is_data(line)):
            header = line
        elif line and not line.startswith(("#", header or "#")):
            rows.append((number, line))
    if not rows:
        raise InputError(f"{path} has no rows of data.")
    return header, rows


def _is_data(line: str) -> bool:
    """Also a row whose first cell is spoilt, so that it is reported and not taken for a title."""
    numbers = sum(bool(re.fullmatch(_NUMBER, cell)) for cell in cells_of(line))
    return bool(_FIRST_CELL.match(line) or _FILE.search(line)) or numbers >= 6


def cells_of(line: str) -> list[str]:
    """A comma is a decimal mark where something else separates the cells."""
    line = line.partition("#")[0].strip()
    cells = [cell.strip("\"'") for cell in re.split(r"[;|\s]+", line)]
    if len(cells) > 1 and all(re.fullmatch(_NUMBER, cell) for cell in cells):
        return [cell.replace(",", ".") for cell in cells]
    return [cell.strip("\"'") for cell in re.split(r"\s*[,;|]\s*|\s+", line)]


def seconds(stamps: Array) -> Array:
    """Stamps since 1970 may be in milli-, micro- or nanoseconds."""
    largest = np.abs(stamps).max()
    return stamps / (
        1e9 if largest > 1e17 else 1e6 if largest > 1e14 else 1e3 if largest > 1e11 else 1
    )


def read_numbers(path: Path) -> Array:
    """All columns; or, if the header names those of a pose, these in TUM order."""
    header, rows = _rows(path)
    width = len(cells_of(rows[0][1]))
    wanted, table = _named_columns(header, width) or range(width), []
    for number, line in rows:
        cells = cells_of(line)
        if len(cells) != width:
            raise InputError(
                f"{path}, line {number}: {len(cells)} values, but the first has {width}."
            )
        try:
            table.append([float(cells[column]) for column in wanted])
        except ValueError:
            raise InputError(f"{path}, line {number}: {line[:60]!r} is not all numbers.") from None
    return np.array(table)


def read_labelled(path: Path, label: str, count: int) -> Array | None:
    """The numbers of the `label: ...` row, as in KITTI's calib.txt."""
    for line in _lines(path):
        if found := re.match(rf"\W*{label}\b[^\w.-]*(.*?)[\s,;|]*$", line, re.IGNORECASE):
            try:
                return np.array(cells_of(found[1]), float).reshape(count)
            except ValueError:
                raise InputError(f"{label} in {path} needs {count} numbers.") from None
    return None


def read_list(path: Path) -> tuple[Array, list[Path]]:
    """Stamps and files from `timestamp filename` rows, in order of time."""
    entries = set()
    for number, line in _rows(path)[1]:
        stamp = _FIRST_CELL.match(line)
        name = _FILE.match(line, stamp.end()) if stamp else None
        if not stamp or not name or re.match(r"[\d.]+ ", name[1]):
            raise InputError(f"{path}, line {number}: {line[:60]!r} is not `timestamp filename`.")
        entries.add((float(stamp[1].replace(",", ".")), path.parent / name[1].replace("\\", "/")))
    ordered = sorted(entries)
    return seconds(np.array([stamp for stamp, _ in ordered])), [file for _, file in ordered]


def read_poses(path: Path) -> tuple[Array | None, Array]:
    """Stamps, which KITTI's matrices lack, and (N, 7) rows, NaN where tracking was lost."""
    table = read_numbers(path)
    width = table.shape[1]
    if width in (12, 13, 16, 17):
        matrices = table[:, width % 4 :][:, :12].reshape(-1, 3, 4)
        rotations = matrices[:, :, :3]
        if np.allclose(rotations @ rotations.swapaxes(1, 2), np.eye(3), atol=0.01):
            rows = poses.to_rows(poses.compose(rotations, matrices[:, :, 3]))
            return seconds(table[:, 0]) if width % 4 else None, rows
    if width != 8:
        raise InputError(
            f"{path} has {width} columns: poses are `timestamp tx ty tz qx qy qz qw`, or the 12 "
            "numbers of a KITTI matrix."
        )
    stamps, rows = table[:, 0], table[:, 1:]
    norms = np.linalg.norm(rows[:, 3:], axis=1)
    sound = (
        (np.abs(norms - 1) < 0.1) & (np.abs(rows[:, :3]).sum(axis=1) < 2e7) & np.isfinite(stamps)
    )
    if sound.mean() < 0.5:
        raise InputError(f"{path}: qx qy qz qw are not unit quaternions, or positions are absurd.")
    rows[sound, 3:] /= norms[sound, None]
    rows[~sound] = np.nan
    return seconds(np.nan_to_num(stamps, posinf=0, neginf=0)), rows


def _named_columns(header: str, width: int) -> list[int] | None:
    """The stamp's column and those of _ORDER, if a header names them all."""
    plain = re.sub(r"\[.*?\]|\(.*?\)", "", header.lower().lstrip("#% "))
    names = []
    for cell in cells_of(plain):
        letters = re.sub(r"[^a-z]", "", cell)
        if "time" in letters or "stamp" in letters or letters in ("t", "sec"):
            names.append("stamp")
        else:
            turning = letters.startswith("q") or "orient" in letters or "rot" in letters
            names.append("q" * turning + letters[-1:] if letters != "index" else "")
    if len(names) == width and {"stamp", *_ORDER} <= set(names):
        return [names.index(name) for name in ("stamp", *_ORDER)]
    return None


def as_series(path: Path, stamps_s: Array, rows: Array) -> PoseSeries:
    series = PoseSeries(path.name, POSE_TOLERANCE_S)
    for i in np.argsort(stamps_s, kind="stable"):
        if np.isfinite(rows[i, 0]):
            series.add(float(stamps_s[i]), rows[i])
    return series


def read_series(path: str | Path) -> PoseSeries:
    stamps_s, rows = read_poses(Path(path))
    if stamps_s is None:
        raise InputError(f"{path} has no timestamps, which the poses for a bag need.")
    return as_series(Path(path), stamps_s, rows)


def write_poses(rows: Array, path: Path) -> None:
    np.savetxt(path, rows, ["%.6f"] * 4 + ["%.8f"] * 4, header="timestamp tx ty tz qx qy qz qw")
