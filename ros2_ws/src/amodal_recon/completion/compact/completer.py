"""Runs the compact network on a window."""

from pathlib import Path

import numpy as np
from scipy.special import expit

from amodal_recon.completion.compact.inference import Inference, read_state
from amodal_recon.completion.fields import Completion
from amodal_recon.completion.shipped import shipped_weights
from amodal_recon.completion.views import View
from amodal_recon.completion.window import LEVELS, SIDE, TRUNCATION_M, Window
from amodal_recon.errors import InputError
from amodal_recon.jit import Array


def _mirrored(cells: Array) -> Array:
    return cells.swapaxes(0, 1)[::-1, ::-1]


class CompactCompleter:
    def __init__(self, state: dict[str, Array]) -> None:
        self._network = Inference(state)
        self._slope, self._offset = map(float, state.get("calibration", (1, 0)))

    def complete(self, window: Window, view: View | None = None) -> Completion:
        """Geometry alone is used, so cameras and lidars are served alike."""
        cells = window.occupied, window.free
        # Its errors on a window and on the mirror image differ, and partly cancel.
        answers = zip(self._network(*cells), self._network(*map(_mirrored, cells)), strict=True)
        surface, distance = ((plain + _mirrored(other)) / 2 for plain, other in answers)
        probability = expit(self._slope * surface + self._offset)
        return Completion(window.lattice, TRUNCATION_M, TRUNCATION_M * expit(distance), probability)


def load_compact(weights: Path | None) -> CompactCompleter:
    path, blank = weights or shipped_weights("compact"), np.zeros((SIDE, SIDE, LEVELS), np.uint8)
    state = read_state(path)
    if not all(np.isfinite(array).all() for array in state.values()):
        raise InputError(f"The weights in {path} are not finite: fetch or train them again.")
    try:
        completer, window = CompactCompleter(state), Window(np.zeros(3), 0, blank, blank)
        if completer.complete(window).probability.shape == blank.shape:
            return completer
    except (KeyError, TypeError, ValueError):
        pass
    raise InputError(
        f"The weights in {path} do not fit the network: give weights that were made for compact."
    )
