"""What the learned priors have in common."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from amodal_recon.accelerator import best_device
from amodal_recon.errors import InputError
from amodal_recon.jit import Array

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def as_batch(rgb: Array, mean: ArrayLike, spread: ArrayLike) -> Tensor:
    """(1, 3, height, width), normalised."""
    values = (rgb / 255 - np.asarray(mean)) / np.asarray(spread)
    return torch.tensor(values, dtype=torch.float32, device=best_device()).permute(2, 0, 1)[None]


@contextmanager
def loading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each library has errors of its own
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(f"Cannot load the model in {path} ({cause}): fetch it again.") from None
