"""From the gaps in a tile of the map to the surface that the map may take."""

from collections import OrderedDict

import numpy as np

from amodal_recon.mapping.guesses import Guess
from amodal_recon.mapping.volume import State
from amodal_recon.settings import FitSettings
from amodal_recon.surface.fitter import Diverged
from amodal_recon.surface.lattice import Nodes, Tile
from amodal_recon.surface.map_gaps import Gaps, cell_m, no_surface
from amodal_recon.surface.neighbourhoods import thinned

REMEMBERED = 100  # tiles, at about 0.4 MB each


class GapFitter:
    """Starts each tile from where its last fit ended."""

    def __init__(self) -> None:
        self._last: OrderedDict[bytes, Nodes] = OrderedDict()
        self.fitted = self.diverged = 0

    def fit(self, gaps: Gaps, epoch: str = "") -> Guess:
        """Has no surface if the fit diverges."""
        name, size_m = epoch.encode() + gaps.region_m.tobytes(), cell_m(gaps.voxel_m)
        earlier = self._last.pop(name, None)
        if not gaps.is_gap.any():
            return no_surface(gaps)
        points = (gaps.points_m - gaps.region_m[0]) / size_m
        samples = thinned(np.c_[points, gaps.normals], 0.7)
        normals = samples[:, 3:] / (np.linalg.norm(samples[:, 3:], axis=1, keepdims=True) + 1e-9)
        tile = Tile(samples[:, :3], normals, earlier)
        try:
            self._last[name] = tile.fit(FitSettings())
        except Diverged:
            self.diverged += 1
            return no_surface(gaps)
        if len(self._last) > REMEMBERED:
            self._last.popitem(last=False)
        self.fitted += 1
        points, normals = tile.pulled(points[gaps.is_gap])
        points_m = points * size_m + gaps.region_m[0]
        return Guess(
            State.FITTED, gaps.region_m, points_m, normals, np.ones(len(points)), gaps.voxel_m
        )
