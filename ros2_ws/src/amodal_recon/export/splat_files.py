"""Splats in the PLY layout of 3D Gaussian Splatting, which splat viewers open."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.lib.recfunctions import structured_to_unstructured, unstructured_to_structured
from plyfile import PlyData, PlyElement

from amodal_recon.errors import InputError
from amodal_recon.ply_files import ply_header, read_ply
from amodal_recon.scenes.splats.model import Splats

VERSION, MARK = 1, "amodal_recon "
HARMONICS = 16  # some viewers take no other number


def _names(harmonics: int) -> list[str]:
    counts = {"f_dc": 3, "f_rest": 3 * harmonics - 3, "scale": 3, "rot": 4}
    dc, rest, scale, turn = ([f"{key}_{i}" for i in range(count)] for key, count in counts.items())
    return ["x", "y", "z", "nx", "ny", "nz", *dc, *rest, "opacity", *scale, *turn]


def write_splats(splats: Splats, path: Path, **facts: Any) -> None:
    means, quaternions, log_scales, logits, harmonics = (e.numpy() for e in splats.to("cpu"))
    used, rows = harmonics.shape[1], np.zeros((len(means), len(_names(HARMONICS))), "<f4")
    rows[:, :3] = means
    rows[:, 6:9] = harmonics[:, 0]
    rows[:, -8] = logits
    rows[:, -7:-4] = log_scales
    rows[:, -4:] = quaternions / np.linalg.norm(quaternions, axis=1, keepdims=True)
    for channel in range(3):
        first = 9 + channel * (HARMONICS - 1)
        rows[:, first : first + used - 1] = harmonics[:, 1:, channel]
    element = PlyElement.describe(
        unstructured_to_structured(rows, names=_names(HARMONICS)), "vertex"
    )
    comment = MARK + json.dumps({"version": VERSION, "harmonics": used, **facts})
    PlyData([element], comments=[comment]).write(path)


def is_ours(path: Path) -> bool:
    return path.is_file() and f"comment {MARK}".encode() in ply_header(path)


def read_splats(path: Path) -> tuple[Splats, dict[str, Any]]:
    """With the facts that were written beside them."""
    data = read_ply(path)
    try:
        (facts,) = (json.loads(c.removeprefix(MARK)) for c in data.comments if c.startswith(MARK))
        if facts["version"] > VERSION:
            raise InputError(f"{path} was written by a newer release: upgrade amodal_recon.")
        rows = structured_to_unstructured(data["vertex"].data[_names(HARMONICS)], np.float32)
        used = (1, 4, 9, 16)[(1, 4, 9, 16).index(facts["harmonics"])]
    except (KeyError, TypeError, ValueError):
        raise InputError(f"{path} does not hold the splats of one of our scenes.") from None
    rest = rows[:, 9:-8].reshape(-1, 3, HARMONICS - 1)[..., : used - 1].swapaxes(1, 2)
    harmonics = np.concatenate([rows[:, None, 6:9], rest], axis=1)
    parts = rows[:, :3], rows[:, -4:], rows[:, -7:-4], rows[:, -8], harmonics
    if not (len(rows) and all(np.isfinite(part).all() for part in parts)):
        raise InputError(f"{path} is damaged: it is empty, or not all of it is finite.")
    return Splats(*(torch.from_numpy(np.array(part, order="C")) for part in parts)), facts
