"""report.json: what was mapped, skipped and assumed."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from amodal_recon.geometry.meshes import Mesh
from amodal_recon.mapping.band import FREE, OCCUPIED
from amodal_recon.mapping.grids import Grids
from amodal_recon.mapping.volume import State


@dataclass
class _Written:
    def write(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=2) + "\n")


@dataclass
class Report(_Written):
    recording: str
    poses: str  # where they came from
    frame: str  # of the map
    voxel_m: float
    frames: dict[str, int]  # fused, by sensor
    skipped: dict[str, int]  # frames, by reason
    notices: list[str]
    surface_m2: dict[str, float]  # by source
    cells: dict[str, int]
    seconds: dict[str, float]  # by stage
    settings: dict[str, Any]
    version: int = 1


@dataclass
class SceneReport(_Written):
    source: str
    priors: dict[str, str]  # by role
    is_metric: bool
    frame: str | None  # of the map, if the scene is in one
    views: list[str]  # one for each row of trajectory.txt
    splats: int
    psnr: list[float]  # of the scene against each view that it was fitted to
    notices: list[str]
    seconds: dict[str, float]  # by stage
    settings: dict[str, Any]
    version: int = 1


def surface_m2(mesh: Mesh) -> dict[str, float]:
    return {
        State(i).name.lower(): round(area, 2) for i, area in enumerate(mesh.areas_m2().tolist())
    }


def count_cells(grids: Grids) -> dict[str, int]:
    return {
        "free": int(np.count_nonzero(grids.map == FREE)),
        "occupied": int(np.count_nonzero(grids.map == OCCUPIED)),
        "predicted": int(np.count_nonzero(grids.completed_map != grids.map)),
    }
