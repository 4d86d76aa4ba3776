"""Readies the process for a command that works, as opposed to one that prints its help."""

import ctypes
import gc
import os
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # glibc's


def start(makes_a_map: bool) -> None:
    if sys.platform == "linux":  # or each image's memory is given back, and paged in anew
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_TRIM_THRESHOLD, 64 << 20), mallopt(M_MMAP_THRESHOLD, 8 << 20)
    gc.disable()  # or it walks the libraries again and again as they load
    import_module("amodal_recon.api")
    gc.freeze()
    gc.enable()
    if makes_a_map and _is_first_run():
        nowhere = subprocess.DEVNULL
        words = sys.executable, __file__  # with -m, it would import from the user's folder
        subprocess.Popen(words, stdin=nowhere, stdout=nowhere, stderr=nowhere)


def _is_first_run() -> bool:
    from amodal_recon.jit import default_threads
    from amodal_recon.kernel_cache import can_gain

    return default_threads() > 1 and can_gain("amodal_recon.mapping.surface_nets")


def _compile_the_last_stages() -> None:
    """Numba compiles on one core, so a second process does these while the first does fusion."""
    import numpy as np

    from amodal_recon.api import Mapper, State, Volume
    from amodal_recon.export.preview import write_preview
    from amodal_recon.mapping.guesses import Guess, write_guess
    from amodal_recon.mapping.volume import Waypoint

    volume, up, region_m = Volume(0.05), np.array([[0.0, 0, 1]]), np.array([[-2.0] * 3, [2.0] * 3])
    volume.track.append(Waypoint(0.0, 0.0, 1.0, 0.0, 1.0, 0.0))
    write_guess(volume, Guess(State.PREDICTED, region_m, up, up, np.ones(1), 0.5))
    mapper = Mapper(volume=volume)
    with tempfile.TemporaryDirectory() as folder:
        grids, mesh = mapper.grids(), mapper.mesh()
        write_preview(volume, mesh, grids, Path(folder, "preview.png"))


if __name__ == "__main__":
    os.nice(5)
    _compile_the_last_stages()
