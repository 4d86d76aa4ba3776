"""Makes a completer's probabilities mean what they say, on places that it was not trained on."""

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.spatial import cKDTree
from scipy.special import expit, logit
from torch import Tensor

from amodal_recon.completion.cores import REACH_M
from amodal_recon.completion.fields import UnusableView
from amodal_recon.completion.prediction import Completer
from amodal_recon.completion.window import read_window
from amodal_recon.jit import Array
from amodal_recon.mapping.fusion import fuse
from amodal_recon.mapping.guesses import ECHO_M
from amodal_recon.mapping.volume import State, Volume
from amodal_recon.sensors.frames import DepthFrame
from amodal_recon.settings import Settings
from amodal_recon.simulation.outings import TUNING, Places, camera_run

RIGHT_M = 0.1  # a patch this near a true surface is right
ABOVE_FLOOR_M = 0.15  # the floor is easy, and would flatter the rest
VIEWS_PER_PLACE = 4


def outcomes(completer: Completer, places: Places, count: int, purpose: int = TUNING) -> Array:
    """(N, 2): the probability of each hidden patch in so many views, and 1 if it was right."""
    rows = [np.empty((0, 2))]
    for number in range(count):
        rng, volume = np.random.default_rng([purpose, number]), Volume(0.05)
        if number % VIEWS_PER_PLACE == 0:
            flat = places.pick([purpose, 0, number])
        (view,) = camera_run(flat, rng, 1, colour=True)
        assert isinstance(view, DepthFrame)
        if fuse(volume, view, Settings()) < 500:
            continue
        seen_m = volume.surfels().points_m
        x, y, _ = seen_m.mean(axis=0)
        try:
            patches = completer.complete(read_window(volume, x, y, flat.floor_z(x)), view).sheets
        except UnusableView:
            continue
        gaps_m = cKDTree(seen_m).query(patches.points_m, distance_upper_bound=REACH_M)[0]
        hidden = (
            (gaps_m > ECHO_M) & (gaps_m < REACH_M) & (volume.states(patches.points_m) != State.FREE)
        )
        if places.rooms:  # a scan says nothing of what is outside it
            hidden &= np.all(
                (patches.points_m[:, :2] > 0) & (patches.points_m[:, :2] < flat.size_m), axis=1
            )
        patches = patches.chosen(
            hidden & (patches.points_m[:, 2] > flat.floor_z(x) + ABOVE_FLOOR_M)
        )
        right = flat.scene.distance_m(patches.points_m, 2 * RIGHT_M) < RIGHT_M
        rows.append(np.c_[patches.probabilities, right])
    return np.concatenate(rows)


def platt_scaling(rows: Array) -> Tensor:
    """The slope and offset on log-odds that best fit `outcomes`; with few rows, near none."""
    logits, right = logit(rows[:, 0].clip(1e-4, 1 - 1e-4)), rows[:, 1]

    def cost(line: Array) -> tuple[float, Array]:
        fitted, change = line[0] * logits + line[1], line - (1, 0)
        errors = expit(fitted) - right
        total = np.sum(np.logaddexp(0, fitted) - right * fitted) + 10 * change @ change
        return total, np.array([errors @ logits, errors.sum()]) + 20 * change

    return torch.tensor(minimize(cost, (1, 0), jac=True).x, dtype=torch.float32)
