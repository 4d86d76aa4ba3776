"""The pinhole camera."""

from dataclasses import dataclass

import numpy as np

from amodal_recon.jit import Array


@dataclass(frozen=True)
class Camera:
    """Intrinsics in pixels, with the first pixel's centre at (0, 0) and optical axes."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float

    @classmethod
    def with_view(cls, width: int, height: int, horizontal_deg: float) -> "Camera":
        focal = float(width / 2 / np.tan(np.radians(horizontal_deg) / 2))
        return cls(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2)

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def intrinsics(self) -> tuple[float, float, float, float]:
        return float(self.fx), float(self.fy), float(self.cx), float(self.cy)

    @property
    def matrix(self) -> Array:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], float)

    def resized(self, width: int, height: int) -> "Camera":
        sx, sy = width / self.width, height / self.height
        cx, cy = (self.cx + 0.5) * sx - 0.5, (self.cy + 0.5) * sy - 0.5
        return Camera(width, height, self.fx * sx, self.fy * sy, cx, cy)

    def aside_m(self, points_m: Array, wider: float = 1.0) -> Array:
        """How far (..., 3) points in its frame lie beside a view so much wider; negative within."""
        x, y, z = np.moveaxis(points_m, -1, 0)
        across = np.abs(x - z * (self.width / 2 - self.cx) / self.fx)
        down = np.abs(y - z * (self.height / 2 - self.cy) / self.fy)
        reach = wider * z / 2
        return np.maximum(
            across - reach * self.width / self.fx, down - reach * self.height / self.fy
        )

    def rays(self) -> Array:
        """(height, width, 3) directions with z = 1."""
        v, u = np.mgrid[: self.height, : self.width]
        return np.dstack([(u - self.cx) / self.fx, (v - self.cy) / self.fy, np.ones(u.shape)])
