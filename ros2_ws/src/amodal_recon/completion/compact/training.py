"""Trains the compact network on rooms that are simulated as it goes."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, count, islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, distributed
from torch.nn import functional

from amodal_recon.completion.compact.network import CompactNetwork, save_weights
from amodal_recon.completion.examples import TRAINING, Example, examples
from amodal_recon.completion.optimiser import Muon
from amodal_recon.completion.window import TRUNCATION_M
from amodal_recon.errors import InputError
from amodal_recon.files import read_arrays, write_arrays
from amodal_recon.jit import Array

FORMAT, VERSION = "compact checkpoint", 1
BATCH = 12
FRESH = 3  # new examples a step; the others are earlier ones, turned and mirrored
KEPT = 3000
RATE = 3e-3
CHECKPOINT_STEPS = 200
SURFACE_M = 0.07  # a cell this near a surface counts as on it


def _pack(example: Example) -> Array:
    """A byte a cell: five bits of distance, one of occupancy and two of free space."""
    distance = np.rint(example.distance_m / TRUNCATION_M * 31).astype(np.uint8)
    return distance << 3 | example.window.occupied << 2 | example.window.free


def _batches(seed: Sequence[int], meshes: Sequence[Array], lead: int) -> Iterator[Tensor]:
    rng = np.random.default_rng(seed)
    stream = map(_pack, chain.from_iterable(examples([*seed, i], meshes) for i in count()))
    kept = deque(islice(stream, lead), KEPT)
    while True:
        fresh = list(islice(stream, FRESH))
        kept.extend(fresh)
        chosen = fresh + [kept[i] for i in rng.integers(len(kept), size=BATCH - FRESH)]
        turned = [np.rot90(cells[:: rng.choice([1, -1])], int(rng.integers(4))) for cells in chosen]
        yield torch.from_numpy(np.ascontiguousarray(turned))


def _loss(network: CompactNetwork, packed: Tensor) -> Tensor:
    occupied, free = packed >> 2 & 1, packed & 3
    distance = (packed >> 3).float() / 31
    surface_logit, distance_logit = network(occupied, free)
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


def train(
    folder: Path,
    steps: int,
    meshes: Sequence[Array] = (),
    seed: int = 0,
    on_step: Callable[[int, float], None] = lambda step, loss: None,
) -> Path:
    """Train up to `steps`, going on from the checkpoint in `folder`. Returns the weights' path.

    Runs on CUDA where there is one, and shares the work when started by torchrun.
    """
    rank, workers = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if workers > 1:
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    torch.manual_seed(seed)
    network = CompactNetwork().to(device)
    optimiser = Muon(network)
    state = {**network.state_dict(), **optimiser.state}
    checkpoint, weights = folder / "checkpoint.safetensors", folder / "compact.safetensors"
    done = _resume(checkpoint, state) if rank == 0 and checkpoint.exists() else 0
    if workers > 1:  # only the first machine has the checkpoint
        progress = torch.tensor(done, device=device)
        for value in (progress, *state.values()):
            distributed.broadcast(value, 0)
        done = int(progress)

    batches = _batches([TRAINING, seed, rank, done], meshes, min(steps - done, 300))
    for step in range(done + 1, steps + 1):
        loss = _loss(network, next(batches).to(device))
        loss.backward()
        if workers > 1:
            for parameter in network.parameters():
                distributed.all_reduce(parameter.grad)
        optimiser.step(RATE * min(step / 50, 1, (steps + 1 - step) / (0.6 * steps)), step)
        if rank == 0:
            if step % CHECKPOINT_STEPS == 0 or step == steps:
                arrays = {name: value.cpu().contiguous().numpy() for name, value in state.items()}
                facts = {"steps": step, "seed": seed, "meshes": len(meshes), "workers": workers}
                save_weights(network, weights, facts)
                write_arrays(checkpoint, FORMAT, VERSION, arrays, facts)
            on_step(step, loss.item())
    if workers > 1:
        distributed.destroy_process_group()
    return weights


def _resume(checkpoint: Path, state: dict[str, Tensor]) -> int:
    arrays, facts = read_arrays(checkpoint, FORMAT, VERSION)
    if {k: v.shape for k, v in arrays.items()} != {k: v.shape for k, v in state.items()}:
        raise InputError(f"{checkpoint} is of another network: train into a new folder.")
    for name, value in state.items():
        value.copy_(torch.tensor(arrays[name]))
    return int(facts["steps"])
