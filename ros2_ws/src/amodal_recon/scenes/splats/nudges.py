"""Small changes of a camera's pose, measured by how far they move its image."""

import numpy as np
import torch
from torch import Tensor

from amodal_recon.geometry import poses
from amodal_recon.jit import Array
from amodal_recon.priors.views import View


class Nudge:
    """Each of its six values moves the view's pixels by one on average, each in its own way.
    A turn and a slide that nearly cancel are so found as quickly as any other change."""

    def __init__(self, view: View) -> None:
        points = view.reduced(max(view.camera.shape) / 48).points().reshape(-1, 3).astype(float)
        points = points[np.isfinite(points[:, 2])]
        twists = np.zeros((6, 4, 4))
        twists[:3, :3, 3], twists[3:, :3, :3] = np.eye(3), np.cross(np.eye(3), np.eye(3)[:, None])
        twists[:3] *= np.median(points[:, 2])
        moves = twists[:, :3] @ np.c_[points, np.ones(len(points))].T
        flows = (
            view.camera.fx
            * (moves[:, :2] - moves[:, 2:] * points.T[:2] / points.T[2])
            / points.T[2]
        )
        sizes, ways = np.linalg.eigh(np.einsum("aij,bij->ab", flows, flows) / len(points))
        ways /= np.sqrt(np.maximum(sizes, 1e-4 * sizes.max()))
        self._twists = torch.tensor(np.einsum("ak,aij->ijk", ways, twists))
        self._view = torch.tensor(poses.invert(view.pose))
        self.pixels = torch.zeros(6, requires_grad=True)

    def view(self) -> Tensor:
        """Camera from world."""
        return torch.matrix_exp(self._twists @ self.pixels.double()) @ self._view

    def pose(self) -> Array:
        return poses.invert(self.view().detach().numpy())
