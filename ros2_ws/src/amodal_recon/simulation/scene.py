"""A world of coloured triangles."""

from amodal_recon.geometry.triangles import TriangleGrid
from amodal_recon.jit import Array


class Scene(TriangleGrid):
    def __init__(self, triangles_m: Array, colours: Array) -> None:
        """`triangles_m` is (F, 3, 3) and `colours` (F, 3) from 0 to 1."""
        super().__init__(triangles_m, 0.2)
        self.colours = colours[self.has_area]
