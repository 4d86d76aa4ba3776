"""Grids as the files that Nav2's map_server loads."""

from pathlib import Path

import cv2
import numpy as np
import yaml

from amodal_recon.errors import InputError
from amodal_recon.jit import Array
from amodal_recon.mapping.band import FREE, OCCUPIED
from amodal_recon.mapping.grids import Grids
from amodal_recon.yaml_files import read_yaml


def write_grids(grids: Grids, folder: Path) -> None:
    trinary = np.full(256, 205, np.uint8)
    trinary[FREE], trinary[OCCUPIED] = 254, 0
    for name, mode in (("map", "trinary"), ("completed_map", "trinary"), ("risk", "raw")):
        values = getattr(grids, name).view(np.uint8)[::-1]  # an image starts at the highest y
        with (folder / f"{name}.pgm").open("wb") as file:
            file.write(b"P5\n%d %d\n255\n" % values.shape[::-1])
            for line in values:
                file.write((line if mode == "raw" else trinary[line]).tobytes())
        description = {
            "image": f"{name}.pgm",
            "mode": mode,
            "resolution": grids.resolution_m,
            "origin": [*(round(value, 6) for value in grids.origin_m), 0.0],
            "negate": 0,
            "occupied_thresh": 0.65,
            "free_thresh": 0.196,  # the usual 0.25 would load unknown as free
        }
        text = yaml.safe_dump(description, sort_keys=False, default_flow_style=None)
        (folder / f"{name}.yaml").write_text(text)


def read_grid(folder: Path, name: str) -> tuple[Array, Array, float]:
    """A picture of one that `write_grids` wrote, its lowest corner, and its cells' size."""
    facts, grey = read_yaml(folder / f"{name}.yaml"), cv2.imread(str(folder / f"{name}.pgm"), 0)
    try:
        corner_m, cell_m = np.array(facts["origin"][:2], float), float(facts["resolution"])
        if grey is not None:
            is_raw = facts["mode"] == "raw"
            return (
                cv2.convertScaleAbs(grey % 255, None, -2.55, 255) if is_raw else grey,
                corner_m,
                cell_m,
            )
    except (KeyError, TypeError, ValueError):
        pass
    raise InputError(f"{folder / name}.yaml or its image is damaged.")
