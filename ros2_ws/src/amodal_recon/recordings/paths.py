"""Finds and orders the files of a folder, however they were named."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.jit import Array


def natural_order(path: Path) -> list[Any]:
    """Sorts 2 before 10."""
    parts = re.split(r"(\d+(?:\.\d+)?)", path.stem)
    return [float(part) if i % 2 else part.lower() for i, part in enumerate(parts)]


def find_file(folder: Path, *names: str) -> Path | None:
    """The first of these names that the folder has, in any letter case; .csv may stand for .txt."""
    present = {file.name.lower(): file for file in folder.iterdir()} if folder.is_dir() else {}
    spellings = [form for name in names for form in (name, name.replace(".txt", ".csv"))]
    return next((present[name] for name in spellings if name in present), None)


def find_camera(*folders: Path) -> Path | None:
    return next(filter(None, (find_file(f, "camera.yaml", "camera.yml") for f in folders)), None)


def bytes_of(file: Path) -> Array:
    try:
        return np.fromfile(file, np.uint8)
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}.") from None
