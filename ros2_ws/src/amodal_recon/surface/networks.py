"""Signed distance networks that start as a sphere. Points are (members, N, 3)."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from amodal_recon.surface.objectives import Draws


def _hidden(draws: Draws, members: int, outputs: int, inputs: int) -> Tensor:
    return draws.normal(members, outputs, inputs) * math.sqrt(2 / outputs)


def _last(draws: Draws, members: int, inputs: int) -> Tensor:
    return draws.normal(members, 1, inputs) * 1e-4 + math.sqrt(math.pi / inputs)


class PaperNetwork(nn.Module):
    """Eight hidden layers of 256 with weight normalisation; the input joins again half way."""

    members, WIDTH, DEPTH, SKIP = 1, 256, 8, 4

    def __init__(self, draws: Draws) -> None:
        super().__init__()
        weights = [
            _hidden(draws, 1, self.WIDTH - 3 * (i + 1 == self.SKIP), self.WIDTH if i else 3)[0]
            for i in range(self.DEPTH)
        ] + [_last(draws, 1, self.WIDTH)[0]]
        self.directions = nn.ParameterList(weights)
        self.lengths = nn.ParameterList(each.norm(dim=1, keepdim=True) for each in weights)
        self.biases = nn.ParameterList(each.new_zeros(len(each)) for each in weights)
        self.biases[-1].data -= 0.5

    def distances(self, points: Tensor) -> Tensor:
        values = points
        for i, direction in enumerate(self.directions):
            if i == self.SKIP:
                values = torch.cat([values, points], -1) / math.sqrt(2)
            weight = nn.functional.normalize(direction) * self.lengths[i]
            values = nn.functional.linear(values, weight, self.biases[i])
            values = values.relu() if i < self.DEPTH else values
        return values[..., 0]

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor]:
        points = points if points.requires_grad else points.detach().requires_grad_()
        distances = self.distances(points)
        return distances, torch.autograd.grad(distances.sum(), points, create_graph=True)[0]


class SmallNetworks(nn.Module):
    """Several at once. Each layer is a weight matrix with its bias as the last column."""

    WIDTH, DEPTH, RADIUS = 64, 4, 0.3
    ZOOM = 4.0  # of the input, so that a step of the first layer can move fine detail

    def __init__(self, draws: Draws, members: int) -> None:
        super().__init__()
        self.members, width = members, self.WIDTH
        layers = [_hidden(draws, members, width, 4)]
        layers[0][..., -1] *= 0.5  # so that not every fold goes through the middle
        for _ in range(self.DEPTH - 1):
            layers.append(nn.functional.pad(_hidden(draws, members, width, width), (0, 1)))
        last = _last(draws, members, width)
        layers.append(nn.functional.pad(last, (0, 1), value=-self.RADIUS * self.ZOOM))
        self.layers = nn.ParameterList(layers)

    def distances(self, points: Tensor) -> Tensor:
        values = points.expand(self.members, -1, -1) * self.ZOOM
        for layer in list(self.layers)[:-1]:
            values = _affine(layer, values).relu_()
        return _affine(self.layers[-1], values)[..., 0] / self.ZOOM

    def forward(self, points: Tensor) -> tuple[Tensor, Tensor]:
        distances, gradients = _ValueAndGradient.apply(points * self.ZOOM, *self.layers)
        return distances / self.ZOOM, gradients


def _affine(layer: Tensor, values: Tensor) -> Tensor:
    return torch.baddbmm(layer[:, None, :, -1], values, layer[..., :-1].mT)


class _ValueAndGradient(torch.autograd.Function):
    """A ReLU network is linear around each point, so one pass forward takes a loss's slopes by
    both the value and the gradient to every layer: four products a layer, where autograd has six.
    """

    @staticmethod
    def forward(context: Any, points: Tensor, *layers: Tensor) -> tuple[Tensor, Tensor]:
        values, gates, slopes = points, [], []
        for layer in layers[:-1]:
            values = _affine(layer, values).relu_()
            gates.append(values.sign())
        gradients = layers[-1][..., :-1]
        for layer, gate in zip(layers[-2::-1], gates[::-1], strict=True):
            slopes.append(gradients * gate)
            gradients = slopes[-1] @ layer[..., :-1]
        context.save_for_backward(points, gradients, *layers)
        context.gates, context.slopes = gates, slopes[::-1]
        return _affine(layers[-1], values)[..., 0], gradients

    @staticmethod
    def backward(context: Any, *by_outputs: Tensor) -> tuple[Tensor, ...]:
        points, gradients, *layers = context.saved_tensors
        by_value, by_layers = by_outputs[0][..., None], []
        carried = by_outputs[1] + by_value * points
        for layer, gate, slope in zip(layers, context.gates, context.slopes, strict=False):
            by_layers.append(torch.cat([slope.mT @ carried, (by_value.mT @ slope).mT], -1))
            carried = carried @ layer[..., :-1].mT
            carried.addcmul_(by_value, layer[:, None, :, -1]).mul_(gate)
        by_last = torch.cat([each.sum(1, keepdim=True) for each in (carried, by_value)], -1)
        return by_value * gradients, *by_layers, by_last
