"""One objective with no priors, in the scorer's terms: bare.py OBJECTIVE CLOUD MESH.

The small network and its optimiser, with the paper's loss and scales. Each objective evaluates
the field at as many points.
"""

import sys
from pathlib import Path

import torch
import trimesh

from amodal_recon.api import FitSettings
from amodal_recon.recordings.point_files import read_points
from amodal_recon.surface.fitter import fit
from amodal_recon.surface.networks import SmallNetworks
from amodal_recon.surface.objects import CELL, FastObject, PaperObject
from amodal_recon.surface.soap import Soap

STEPS, POINTS = 1000, 1800
POINTS_A_QUERY = {"neural-pull": 1, "wdro": 4, "sdro": 6}


class Bare(PaperObject):
    check_every, descend, misfit = FastObject.check_every, FastObject.descend, FastObject.misfit

    def __init__(self, points, settings):
        super().__init__(points, settings)
        self.field, self.worst_misfit = SmallNetworks(self.draws, 1), 1
        self._soap = Soap(self.field.parameters())
        self._batch = POINTS // POINTS_A_QUERY[settings.objective]

    def queries(self):
        return self.draws.rows(self._pairs, 1, self._batch).split(3, -1)


if __name__ == "__main__":
    torch.set_num_threads(1)
    settings = FitSettings(objective=sys.argv[1])
    problem = Bare(read_points(Path(sys.argv[2])).astype(float), settings)
    fit(problem, settings, STEPS)
    trimesh.Trimesh(*problem.mesh(2 * CELL), process=False).export(sys.argv[3])
