"""Where networks run."""

from collections.abc import Callable, Sequence

import torch

from amodal_recon.jit import Item, Result, for_each


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def side_by_side(
    work: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    """Each item on one thread. Small ones gain little from torch's threads, which also wait for
    each other at every operation, and so crawl when other software takes a core."""

    def alone(item: Item) -> Result:
        torch.set_num_threads(1)
        return work(item)

    before = torch.get_num_threads()
    try:
        return for_each(alone, items, threads)
    finally:
        torch.set_num_threads(before)
