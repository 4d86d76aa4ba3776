"""How kernels are compiled, and spread over threads."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache, partial
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

from amodal_recon.kernel_cache import KernelCache

Array = NDArray[Any]
Vector = tuple[Any, Any, Any]
Function = TypeVar("Function", bound=Callable[..., Any])
Item = TypeVar("Item")
Result = TypeVar("Result")

# Casts for kernels. An unsigned index saves Numba's check for a negative one.
_Cast = Callable[[Any], int]
i32, i64, u16, u32, u64 = (
    cast(_Cast, kind) for kind in (np.int32, np.int64, np.uint16, np.uint32, np.uint64)
)


def _compile(function: Function, **options: Any) -> Any:
    return numba.njit(
        function,
        nogil=True,
        error_model="numpy",
        fastmath={"contract", "reassoc", "arcp", "nsz"},  # NaN and infinity keep their meaning
        no_cfunc_wrapper=True,
        _nrt=False,  # no atomic reference counts in inner loops; callers allocate instead
        **options,
    )


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and cannot allocate arrays."""
    compiled = _compile(function)
    compiled._cache = KernelCache(function)
    return compiled


def inline(function: Function) -> Function:
    """Compile a helper that only kernels may call."""
    return _compile(function, forceinline=True, no_cpython_wrapper=True)


def plain(array: Array, dtype: type) -> Array:
    """As kernels were compiled for it: any other layout would compile them again."""
    return np.require(array, dtype, ["C", "W", "A"])


def default_threads() -> int:
    """Up to four, which leaves a robot's other cores to its own software."""
    return min(4, numba.config.NUMBA_NUM_THREADS)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(64, "amodal")


os.register_at_fork(after_in_child=_pool.cache_clear)


def together(jobs: Sequence[Callable[[], Any]], threads: int) -> list[Any]:
    """Run jobs at once, unless there is one thread, and return their results in order."""
    if threads == 1:
        return [job() for job in jobs]
    others = [_pool().submit(job) for job in jobs[1:]]
    try:
        return [jobs[0](), *(job.result() for job in others)]
    except BaseException:
        wait(others)  # or they would go on in what the caller cleans up
        raise


def for_each(work: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """For items of unequal cost: each thread takes the next that waits."""
    waiting, results = iter(range(len(items))), {}

    def take() -> None:
        for index in waiting:
            results[index] = work(items[index])

    together([take] * threads, threads)
    return [results[index] for index in range(len(items))]


def spread(
    work: Callable[[int, int], Result], count: int, threads: int, least: int
) -> list[Result]:
    """Call `work(start, stop)` on consecutive parts of `count` items, of `least` or more."""
    parts = max(1, min(threads, count // least))
    bounds = [(count * part // parts, count * (part + 1) // parts) for part in range(parts)]
    return together([partial(work, *bound) for bound in bounds], parts)
