"""field.safetensors: a completer's own answer, before any of it is checked against the map."""

from pathlib import Path

import numpy as np

from amodal_recon.completion.fields import Completion
from amodal_recon.files import write_arrays

FORMAT, VERSION = "field", 1


def write_field(completion: Completion, path: Path) -> None:
    lattice, names = completion.lattice, ("distance_m", "probability")
    arrays = {name: np.ascontiguousarray(getattr(completion, name)) for name in names}
    arrays |= {"corner_m": lattice.corner_m, "axes": np.ascontiguousarray(lattice.axes)}
    facts = {"cell_m": lattice.cell_m, "truncation_m": completion.truncation_m}
    write_arrays(path, FORMAT, VERSION, arrays, facts)
