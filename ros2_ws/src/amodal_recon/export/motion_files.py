"""The motion file of a moving scene: safetensors, beside the PLY of its static splats."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from amodal_recon.errors import InputError
from amodal_recon.files import read_arrays, write_arrays
from amodal_recon.jit import Array
from amodal_recon.scenes.pastel.clips import Clip
from amodal_recon.scenes.pastel.lifting import SPAN
from amodal_recon.scenes.pastel.scaffold import NEIGHBOURS, Scaffold
from amodal_recon.scenes.splats.model import Splats

FORMAT, VERSION = "motion", 1
FILE_NAME = "motion.safetensors"


def write_motion(clips: Sequence[Clip], folder: Path) -> None:
    """The clips' static splats follow one another in the PLY."""
    arrays = {}
    for c, clip in enumerate(clips):
        arrays[f"{c}.stamps"] = clip.stamps_s
        for i, splats in enumerate(clip.moving):
            arrays |= {f"{c}.{i}.{k}": v.numpy() for k, v in splats.to("cpu")._asdict().items()}
        for i, scaffold in enumerate(clip.scaffolds):
            arrays |= {f"{c}.{i}.{k}": v for k, v in scaffold._asdict().items()}
    facts = [{"static": len(clip.static.means), "moves": bool(clip.moving)} for clip in clips]
    plain = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    write_arrays(folder / FILE_NAME, FORMAT, VERSION, plain, {"clips": facts})


def read_motion(folder: Path, static: Splats) -> list[Clip]:
    arrays, facts = read_arrays(folder / FILE_NAME, FORMAT, VERSION)
    try:
        ends = np.cumsum([0, *(int(clip["static"]) for clip in facts["clips"])]).tolist()
        clips = [
            _clip(arrays, c, static.take(slice(*ends[c : c + 2])), clip["moves"])
            for c, clip in enumerate(facts["clips"])
        ]
        if ends[-1] == len(static.means) and all(np.isfinite(a).all() for a in arrays.values()):
            return clips
    except (KeyError, TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{folder / FILE_NAME} is damaged, or is of another scene.")


def _clip(arrays: dict[str, Array], number: int, static: Splats, moves: bool) -> Clip:
    """Kernels do not check their indices, so all that they rely on is checked here."""
    (frames,) = (stamps_s := arrays[f"{number}.stamps"]).shape
    moving, scaffolds = [], []
    for i in range(frames if moves else 0):
        parts = [arrays[f"{number}.{i}.{name}"] for name in Splats._fields]
        _check(parts, [(len(parts[0]), *each.shape[1:]) for each in static], "fffff")
        moving.append(Splats(*map(torch.from_numpy, parts)).to(static.means.device))
    for i, first in enumerate(range(0, len(moving) - 1, SPAN)):
        scaffold = Scaffold(*(arrays[f"{number}.{i}.{name}"] for name in Scaffold._fields))
        size = min(SPAN + 1, frames - first), len(scaffold.units)
        _check(scaffold, [(*size, 3), (*size, 4), size, (size[1], NEIGHBOURS), size[1:]], "ff?if")
        if scaffold.neighbours.min() < 0 or scaffold.neighbours.max() >= size[1]:
            raise ValueError
        scaffolds.append(scaffold)
    if frames < 2 or not np.all(np.diff(stamps_s) > 0):
        raise ValueError
    return Clip(stamps_s, static, moving, scaffolds)


def _check(arrays: Sequence[Array], shapes: Sequence[tuple[int, ...]], kinds: str) -> None:
    if [(each.shape, each.dtype.char) for each in arrays] != list(zip(shapes, kinds, strict=True)):
        raise ValueError
