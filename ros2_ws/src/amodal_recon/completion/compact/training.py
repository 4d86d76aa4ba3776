"""Trains the compact network on rooms that are simulated as it goes."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from amodal_recon.completion.calibration import outcomes, platt_scaling
from amodal_recon.completion.compact.completer import CompactCompleter
from amodal_recon.completion.compact.network import CompactNetwork, load_weights, save_weights
from amodal_recon.completion.examples import examples
from amodal_recon.completion.training import Job, Seed, Stage, Worker, fit, replayed, simulated
from amodal_recon.completion.weights import halved, uncalibrated
from amodal_recon.completion.window import LEVELS, SIDE, TRUNCATION_M
from amodal_recon.jit import Array
from amodal_recon.simulation.outings import Places

STEPS, BATCH = 6000, 12
CALIBRATION_VIEWS = 300
FRESH = 2  # new examples a step on a CPU; each is used again, turned and mirrored
RATE = 2e-3
SURFACE_M = 0.07  # a cell this near a surface counts as on it


def _packed(places: Places, seed: Seed) -> Iterator[Array]:
    """A byte a cell: five bits of distance, one of occupancy and two of free space."""
    for example in examples(places, seed):
        distance = np.rint(example.distance_m / TRUNCATION_M * 31).astype(np.uint8)
        yield distance << 3 | example.window.occupied << 2 | example.window.free


def _loss(network: CompactNetwork, worker: Worker, packed: Tensor) -> Tensor:
    occupied, free = packed >> 2 & 1, packed & 3
    distance = (packed >> 3).float() / 31
    with worker.autocast():
        surface_logit, distance_logit = (each.float() for each in network(occupied, free))
    # Hidden cells near what was seen can be learnt; far ones are mostly chance.
    seen = (packed & 7).amax(dim=3).bool().float()[:, None]
    near = functional.avg_pool2d(functional.max_pool2d(seen, 4), 3, 1, 1, count_include_pad=False)
    near = functional.interpolate(near, scale_factor=4.0)[:, 0, :, :, None]
    weight = torch.where((packed & 7) == 0, 0.05 + near * near, 0.3)
    on_surface = ((SURFACE_M - distance * TRUNCATION_M) / 0.03 + 0.5).clamp(0, 1)
    cross_entropy = functional.binary_cross_entropy_with_logits
    return cross_entropy(surface_logit, on_surface, weight) + 0.5 * cross_entropy(
        distance_logit, distance, weight
    )


def _losses(
    network: CompactNetwork, job: Job, worker: Worker, run: Seed, left: int
) -> Iterator[Tensor]:
    fresh, kept = max(FRESH, worker.simulators // 2), worker.kept_bytes // (SIDE * SIDE * LEVELS)
    made = simulated(partial(_packed, job.places), run, worker.simulators)
    stream = (torch.from_numpy(cells).to(worker.device) for cells in made)
    batches = replayed(stream, run, BATCH * worker.batches, fresh, min(2 * left, 600), kept)
    for batch in batches:
        parts = enumerate(torch.stack(batch).tensor_split(8))
        turned = [
            (part.flip(1) if way & 1 else part).rot90(way // 2, (1, 2)) for way, part in parts
        ]
        yield _loss(network, worker, torch.cat(turned))


def train(job: Job, worker: Worker) -> Path:
    """Returns the path of the weights."""
    network = load_weights(job.start) if job.start else CompactNetwork()
    network.calibration[:] = uncalibrated()
    weights, steps = job.weights_for("compact", "compact"), job.steps or STEPS
    stage = Stage("compact", network, partial(_losses, network, job, worker), RATE, steps)
    facts = fit(stage, job, worker, partial(save_weights, network, weights))
    if worker.rank == 0:
        completer = CompactCompleter(halved(network))
        rows = outcomes(completer, job.places, min(steps // 10, CALIBRATION_VIEWS))
        network.calibration[:] = platt_scaling(rows)
        save_weights(network, weights, facts)
    return weights
