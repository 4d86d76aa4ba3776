"""Layers on a sparse set of voxels, whose features are rows of an (N, channels) tensor."""

from collections.abc import Iterator
from functools import cache, cached_property
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

GATHERED_VALUES = {"cpu": 1 << 17, "cuda": 1 << 27}  # at a time: on a CPU, they stay in its cache
_OCTANTS = torch.cartesian_prod(torch.arange(1), *[torch.arange(2)] * 3)


class Sites:
    def __init__(self, coordinates: Tensor, batch: int, side: int) -> None:
        """`coordinates` are (N, 4): the sample, z, y and x."""
        self.coordinates, self.batch, self.side = coordinates, batch, side
        self.spconv_tensor: Any = None  # holds spconv's own table of neighbours

    @classmethod
    def of(cls, mask: Tensor) -> "Sites":
        return cls(mask.nonzero(), len(mask), mask.shape[1])

    def _keys(self, coordinates: Tensor, side: int) -> Tensor:
        sample, z, y, x = coordinates.unbind(1)
        return ((sample * side + z) * side + y) * side + x

    @cached_property
    def neighbours(self) -> Tensor:
        """(N, 27) rows, with N where a neighbour is not a site. All layers here share it."""
        count, side, device = len(self.coordinates), self.side + 2, self.coordinates.device
        keys = self._keys(self.coordinates, side).int()
        steps = self._keys(torch.cartesian_prod(torch.arange(1), *[torch.arange(3)] * 3), side)
        rows = torch.full((self.batch * side**3,), count, dtype=torch.int32, device=device)
        rows[keys + steps[13]] = torch.arange(count, dtype=torch.int32, device=device)
        around = keys[:, None] + steps.to(keys)
        return rows.index_select(0, around.view(-1)).view(count, 27)

    def pool(self, features: Tensor) -> tuple["Sites", Tensor]:
        halved = torch.cat([self.coordinates[:, :1], self.coordinates[:, 1:] // 2], dim=1)
        keys = self._keys(halved, self.side // 2)
        _, parents, counts = keys.unique(return_inverse=True, return_counts=True)
        coordinates = halved.new_empty(len(counts), 4).index_copy_(0, parents, halved)
        sums = features.new_zeros(len(counts), features.shape[1]).index_add(0, parents, features)
        # The released weights were trained with this divisor, which is one too many for a mean.
        return Sites(coordinates, self.batch, self.side // 2), sums / (counts[:, None] + 1)

    def split(self, features: Tensor) -> tuple["Sites", Tensor]:
        doubled = torch.cat([self.coordinates[:, :1], 2 * self.coordinates[:, 1:]], dim=1)
        children = (doubled[:, None] + _OCTANTS.to(doubled)).flatten(0, 1)
        copies = features[:, None].expand(-1, 8, -1).flatten(0, 1)
        return Sites(children, self.batch, 2 * self.side), copies

    def dense(self, features: Tensor, blank: float) -> Tensor:
        """(batch, channels, z, y, x)."""
        grid = features.new_full((self.batch, *[self.side] * 3, features.shape[1]), blank)
        grid[self.coordinates.unbind(1)] = features
        return grid.movedim(-1, 1)


def _gathered(features: Tensor, neighbours: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Runs of sites, each with its 27 neighbours' features side by side."""
    padded, width = functional.pad(features, (0, 0, 0, 1)), 27 * features.shape[1]
    step = max(GATHERED_VALUES[features.device.type] // width, 256)
    for start in range(0, len(neighbours), step):
        run = slice(start, start + step)
        yield run, padded.index_select(0, neighbours[run].view(-1)).view(-1, width)


class _Convolve(torch.autograd.Function):
    """Neighbourhood is mutual, so the backward pass is a gather too, and nothing large is kept."""

    @staticmethod
    def forward(context: Any, features: Tensor, weight: Tensor, neighbours: Tensor) -> Tensor:
        context.save_for_backward(features, weight, neighbours)
        out = features.new_empty(len(features), len(weight))
        matrix = weight.flatten(1).T.to(features).contiguous()
        for run, around in _gathered(features, neighbours):
            torch.mm(around, matrix, out=out[run])
        return out

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        features, weight, neighbours = context.saved_tensors
        mirrored = weight.flip(1, 2, 3).permute(1, 2, 3, 0, 4)
        matrix = mirrored.flatten(0, 3).contiguous()
        by_features, by_matrix = torch.empty_like(features), torch.zeros_like(matrix)
        for run, around in _gathered(gradients[0], neighbours):
            torch.mm(around, matrix, out=by_features[run])
            by_matrix.addmm_(around.T, features[run])
        return (
            by_features,
            by_matrix.view(mirrored.shape).permute(3, 0, 1, 2, 4).flip(1, 2, 3),
            None,
        )


@cache
def _spconv() -> Any:
    return import_module("spconv.pytorch") if find_spec("spconv") else None


class SparseConvolution(nn.Module):
    """Submanifold, 3 x 3 x 3. The weight is (out, z, y, x, in), as spconv keeps it."""

    def __init__(self, width: int) -> None:
        super().__init__()
        weight = torch.randn(width, 3, 3, 3, width) / (81 * width) ** 0.5
        self.conv = nn.ParameterDict({"weight": weight, "bias": torch.zeros(width)})
        self._twin: list[nn.Module] = []  # in a list, to keep it out of the state dict

    def forward(self, features: Tensor, sites: Sites) -> Tensor:
        if features.is_cuda and _spconv():
            return self.with_spconv(features, sites) + self.conv["bias"]
        return _Convolve.apply(features, self.conv["weight"], sites.neighbours) + self.conv["bias"]

    def with_spconv(self, features: Tensor, sites: Sites) -> Tensor:
        spconv, width = _spconv(), features.shape[1]
        if not self._twin:
            self._twin.append(spconv.SubMConv3d(width, width, 3, bias=False, indice_key="sites"))
        layer = self._twin[0].train(self.training)
        layer.weight = self.conv["weight"]
        if sites.spconv_tensor is None:
            place = sites.coordinates.int().contiguous(), [sites.side] * 3, sites.batch
            sites.spconv_tensor = spconv.SparseConvTensor(features, *place)
        sites.spconv_tensor = layer(sites.spconv_tensor.replace_feature(features.contiguous()))
        return sites.spconv_tensor.features


class SparseBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.conv1 = nn.LayerNorm(width), SparseConvolution(width)
        self.norm2, self.conv2 = nn.LayerNorm(width), SparseConvolution(width)

    def forward(self, features: Tensor, sites: Sites) -> Tensor:
        inner = self.conv1(functional.silu(self.norm1(features)), sites)
        return features + self.conv2(functional.silu(self.norm2(inner)), sites)
