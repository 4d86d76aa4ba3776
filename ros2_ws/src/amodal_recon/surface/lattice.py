"""One tile of a scene: a signed distance at each lattice node near its samples. Units are cells."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from amodal_recon.geometry.cells import number_cells
from amodal_recon.geometry.vectors import add, dot, floor, put, row, sub
from amodal_recon.jit import Array, kernel, plain
from amodal_recon.settings import FitSettings
from amodal_recon.surface.fitter import fit
from amodal_recon.surface.objectives import Draws, Scales, slopes_and_normals

STEPS = 12
RATE = 0.05
SMOOTHING, FACING = 0.8, 0.08


class Nodes(NamedTuple):
    cells: Array  # (M, 3) int32
    values: Array  # (M,) float32
    first_values: Array  # as the samples' planes gave them, before the fit


class Lattice(nn.Module):
    """Trilinear between nodes. `index` is dense, with each node's row; row 0 stands for none."""

    def __init__(self, index: Array, values: Tensor) -> None:
        super().__init__()
        self.values = nn.Parameter(values)
        self._index = torch.from_numpy(index.ravel())
        strides = np.array(index.strides) // index.itemsize
        self._strides = values.new_tensor(strides.tolist())
        self._corners = self._index.new_tensor(np.indices((2, 2, 2)).reshape(3, 8).T @ strides)

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor]:
        cells = points.detach().floor()
        places = (cells * self._strides).sum(-1).int() + self._corners[:, None]
        rows = self._index.index_select(0, places.flatten().clamp_(0, len(self._index) - 1))
        x, y, z = (points - cells).T.contiguous()
        low, high = self.values.index_select(0, rows).view(2, 2, 2, -1)
        along_x = high - low
        low, high = low.addcmul(along_x, x)
        along_y = high - low
        low, high = low.addcmul(along_y, y)
        along_z = high - low
        slopes = _between(_between(along_x, y), z), _between(along_y, z), along_z
        return low.addcmul(along_z, z), torch.stack(slopes, -1)


def _between(pair: Tensor, share: Tensor) -> Tensor:
    low, high = pair
    return low.lerp(high, share)


class Tile:
    """Fits samples of a surface, whose normals face the side that was seen. It is too small to
    gain from a GPU."""

    scales = Scales(spread=0.3, temperature=1.0, robust_share=0.1, sideways=0.02, cube=25.0)
    check_every, worst_misfit = STEPS // 2, 0.5

    def __init__(
        self, points: Array, normals: Array, earlier: Nodes | None = None, seed: int = 0
    ) -> None:
        self._corner = np.floor(points.min(axis=0)).astype(np.int32) - 2
        samples = np.c_[points - self._corner, normals].astype(np.float32)
        index = np.zeros(samples[:, :3].max(axis=0).astype(int) + 4, np.int32)
        most = min(index.size, 64 * len(points)) + 1
        cells, sums = np.zeros((most, 3), np.int32), np.zeros((most, 2), np.float32)
        count = _blend_planes(plain(samples, np.float32), index, cells, sums)
        self._cells, self._first = cells[1:count], sums[1:count, 0] / sums[1:count, 1]
        self.draws, values = Draws(seed, torch.device("cpu")), np.r_[np.float32(0), self._first]
        self._is_warm = earlier is not None
        if earlier:  # carry over what the last fit changed
            rows = number_cells(np.r_[self._cells + self._corner, earlier.cells])[1][count - 1 :]
            kept = rows < count - 1
            values[rows[kept] + 1] += (earlier.values - earlier.first_values)[kept]
        self.field = Lattice(index, self.draws.tensor(values))
        self._samples, self._batch = self.draws.tensor(samples), len(samples) // 2 + 16
        self._lines = torch.from_numpy(_lines(index, self._cells))
        self._mean, self._square = (torch.zeros_like(self.field.values) for _ in range(2))
        self._count = 0

    def fit(self, settings: FitSettings) -> Nodes:
        """Raises Diverged."""
        fit(self, settings, (settings.steps or STEPS) // (1 + self._is_warm) or 1)
        values = self.field.values.detach()[1:].numpy()
        return Nodes(self._cells + self._corner, values, self._first)

    def queries(self) -> tuple[Tensor, Tensor]:
        targets = self.draws.rows(self._samples, self._batch)[:, :3]
        return targets + 0.25 * self.draws.normal(*targets.shape), targets

    def priors(self, share: float) -> Tensor:
        points, facing = self.draws.rows(self._samples, self._batch).split(3, 1)
        distances, gradients = self.field(points)
        before, at, after = self.field.values.index_select(0, self._lines).view(3, -1)
        bends = ((before + after - 2 * at).square() + 1e-3).sqrt().sum() / len(self._samples)
        turns = ((gradients - facing).square().sum(-1) + 1e-2).sqrt()
        return (distances.abs() + FACING * turns).mean() + SMOOTHING * bends

    def descend(self, share: float) -> None:
        """Adam. torch's own takes a second to import, and longer than this for each step."""
        values, self._count = self.field.values, self._count + 1
        assert values.grad is not None
        self._mean.lerp_(values.grad, 0.3)
        self._square.lerp_(values.grad.square(), 1 / self._count)
        rate = RATE * min(2 * (1 - share), 1) / (1 + self._is_warm)
        values.addcdiv_(self._mean, self._square.sqrt().add_(1e-7), value=-rate)

    @torch.no_grad()
    def misfit(self) -> float:
        distances, gradients = self.field(self._samples[:, :3])
        return float((distances.abs() / slopes_and_normals(gradients)[0]).clamp(max=1).mean())

    @torch.no_grad()
    def pulled(self, points: Array) -> tuple[Array, Array]:
        """Those of some samples that the surface is near, moved onto it; and its normals there."""
        distances, gradients = self.field(self.draws.tensor(points - self._corner))
        slopes, normals = (each.numpy() for each in slopes_and_normals(gradients))
        steps = distances.numpy() / slopes
        near = (np.abs(steps) < 0.5) & (slopes > 0.3)
        return (points - steps[:, None] * normals)[near], normals[near]


def _lines(index: Array, cells: Array) -> Array:
    """The rows of every three nodes in a line: all the first ones, the middle ones, the last."""
    strides = np.array(index.strides) // index.itemsize
    places = (cells @ strides)[None, None] + np.multiply.outer([-1, 0, 1], strides)[..., None]
    rows = index.ravel()[places.reshape(3, -1)]
    return rows[:, rows.all(axis=0)].ravel()


@kernel
def _blend_planes(samples: Array, index: Array, cells: Array, sums: Array) -> int:
    """Give the 64 nodes around each sample their distance to its plane. Near samples dominate."""
    count = 1
    for i in range(len(samples)):
        point, normal = row(samples, i, 0), row(samples, i, 3)
        for k in range(64):
            node = add(floor(point), ((k >> 4) - 1, (k >> 2 & 3) - 1, (k & 3) - 1))
            if not index[node]:
                index[node] = count
                put(cells, count, 0, node)
                count += 1
            offset = sub(node, point)
            weight = 1 / (0.5 + dot(offset, offset)) ** 4
            sums[index[node], 0] += weight * dot(offset, normal)
            sums[index[node], 1] += weight
    return count
