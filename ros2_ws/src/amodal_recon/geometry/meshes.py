"""Triangle meshes with a colour and a source at each vertex."""

from dataclasses import dataclass

from amodal_recon.jit import Array


@dataclass
class Mesh:
    vertices_m: Array  # (V, 3) float64
    faces: Array  # (F, 3) int32, anticlockwise from the side that was seen
    colours: Array  # (V, 3) uint8
    sources: Array  # (V,) uint8: 0 observed, 1 fitted, 2 predicted
