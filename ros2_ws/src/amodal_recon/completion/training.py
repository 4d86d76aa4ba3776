"""What every trainer shares: processes under torchrun, simulated data, steps and checkpoints."""

import os
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.utils.data import DataLoader, Dataset

from amodal_recon.completion.optimiser import Muon
from amodal_recon.errors import InputError
from amodal_recon.files import read_arrays, write_arrays
from amodal_recon.simulation.outings import TRAINING, Places

FORMAT, VERSION = "checkpoint", 1
CHECKPOINT_STEPS = 200
MOST_BARREN = 100  # places in a row that give no example
Item = TypeVar("Item")
Seed = Sequence[int]
OnStep = Callable[[str, int, int, float], None]  # stage, step, steps, loss


@dataclass(frozen=True)
class Job:
    """What the user asked for. Steps are in all, counting earlier runs; None is the default."""

    folder: Path
    steps: int | None
    vae_steps: int | None
    places: Places
    seed: int
    start: Path | None  # weights to begin from
    on_step: OnStep

    def checkpoint(self, stage: str) -> Path:
        return self.folder / f"{stage}.checkpoint"

    def weights_for(self, model: str, last_stage: str) -> Path:
        """Where the result goes, unless that would replace weights from some other run."""
        path = self.folder / f"{model}.safetensors"
        is_start = self.start and self.start.resolve() == path.resolve()
        if path.exists() and not (is_start or self.checkpoint(last_stage).exists()):
            raise InputError(
                f"{path} has no checkpoint: go on from it with --weights, or use a new folder."
            )
        return path


@dataclass
class Worker:
    """This process, among those that train together."""

    rank: int
    count: int
    device: torch.device
    simulators: int = 0  # processes that make its examples; with 0, it makes them itself
    batches: int = 1  # of a CPU's, in each step
    kept_bytes: int = 1 << 30  # of examples, to use again

    def autocast(self) -> torch.autocast:
        is_quicker = self.device.type == "cuda" and torch.cuda.get_device_capability()[0] >= 8
        return torch.autocast(self.device.type, torch.bfloat16, enabled=is_quicker)


@contextmanager
def joined() -> Iterator[Worker]:
    """On CUDA where there is one, and with the other processes when started by torchrun."""
    worker = Worker(int(os.getenv("RANK", 0)), int(os.getenv("WORLD_SIZE", 1)), torch.device("cpu"))
    if torch.cuda.is_available():
        worker.device = torch.device("cuda", int(os.getenv("LOCAL_RANK", 0)))
        cores = len(os.sched_getaffinity(0)) // int(os.getenv("LOCAL_WORLD_SIZE", 1))
        worker.simulators = max(cores - 1, 0)
        torch.cuda.set_device(worker.device)
        # A small batch takes a GPU as long as a large one: the time goes on starting kernels.
        memory_bytes = torch.cuda.mem_get_info()[1]
        worker.batches, worker.kept_bytes = max(min(memory_bytes >> 32, 16), 1), memory_bytes // 4
    if worker.count > 1:
        distributed.init_process_group("nccl" if worker.device.type == "cuda" else "gloo")
    try:
        yield worker
    finally:
        if worker.count > 1:
            distributed.destroy_process_group()


class _Places(Dataset[list[Item]], Generic[Item]):
    def __init__(self, make: Callable[[Seed], Iterable[Item]], seed: Seed) -> None:
        self._make, self._seed = make, seed

    def __len__(self) -> int:
        return 1 << 30

    def __getitem__(self, index: int) -> list[Item]:
        return list(self._make([*self._seed, index]))


def simulated(
    make: Callable[[Seed], Iterable[Item]], seed: Seed, simulators: int
) -> Iterator[Item]:
    """What `make` gives for one seed after another, without end."""
    ahead = 8 if simulators else None  # places differ much in cost, and come in order
    places = DataLoader(
        _Places(make, seed), None, num_workers=simulators, collate_fn=list, prefetch_factor=ahead
    )
    barren = 0
    for items in places:
        if (barren := 0 if items else barren + 1) > MOST_BARREN:
            raise InputError("Cameras see next to nothing in these rooms: they must be in metres.")
        yield from items


def replayed(
    stream: Iterator[Item], seed: Seed, batch: int, fresh: int, lead: int, kept: int
) -> Iterator[list[Item]]:
    """Batches from the latest `kept` items, which `fresh` new ones join each time."""
    rng, pool = np.random.default_rng(seed), deque(islice(stream, lead), kept)
    while True:
        pool.extend(islice(stream, fresh))
        yield [pool[i] for i in rng.integers(len(pool), size=batch)]


@dataclass
class Stage:
    name: str
    network: nn.Module
    losses: Callable[[Seed, int], Iterator[Tensor]]  # from a seed and the number of steps left
    rate: float
    steps: int


def steps_done(job: Job, stage: str) -> int:
    checkpoint = job.checkpoint(stage)
    return read_arrays(checkpoint, FORMAT, VERSION)[1]["steps"] if checkpoint.exists() else 0


def fit(
    stage: Stage, job: Job, worker: Worker, save: Callable[[dict[str, Any]], None]
) -> dict[str, Any]:
    """Train from the stage's checkpoint, if there is one. Returns the facts of the run."""
    network, steps = stage.network.to(worker.device).train(), stage.steps
    optimiser, checkpoint = Muon(network), job.checkpoint(stage.name)
    state = {**network.state_dict(), **optimiser.state}
    done = _resume(checkpoint, state) if worker.rank == 0 and checkpoint.exists() else 0
    if worker.count > 1:  # only the first machine has the checkpoint
        progress = torch.tensor(done, device=worker.device)
        for value in (progress, *state.values()):
            distributed.broadcast(value, 0)
        done = int(progress)

    run = [TRAINING, job.seed, zlib.crc32(stage.name.encode()), worker.rank, done]
    torch.manual_seed(int(np.random.default_rng(run).integers(1 << 62)))
    facts = {"steps": done, "seed": job.seed, "workers": worker.count}
    for step, loss in zip(
        range(done + 1, steps + 1), stage.losses(run, steps - done), strict=False
    ):
        loss.backward()
        if worker.count > 1:
            for parameter in network.parameters():
                assert parameter.grad is not None
                distributed.all_reduce(parameter.grad)
        optimiser.step(stage.rate * min(step / 50, 1, (steps + 1 - step) / (0.7 * steps)), step)
        facts["steps"] = step
        if worker.rank == 0:
            if step % CHECKPOINT_STEPS == 0 or step == steps:
                arrays = {name: value.cpu().contiguous().numpy() for name, value in state.items()}
                write_arrays(checkpoint, FORMAT, VERSION, arrays, facts)
                save(facts)
            job.on_step(stage.name, step, steps, loss.item())
    network.eval()
    return facts


def _resume(checkpoint: Path, state: dict[str, Tensor]) -> int:
    arrays, facts = read_arrays(checkpoint, FORMAT, VERSION)
    if {k: v.shape for k, v in arrays.items()} != {k: v.shape for k, v in state.items()}:
        raise InputError(f"{checkpoint} is of another network: train into a new folder.")
    for name, value in state.items():
        value.copy_(torch.tensor(arrays[name]))
    return int(facts["steps"])
