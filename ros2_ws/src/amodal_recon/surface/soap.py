"""SOAP (Vyas et al., 2024): Adam along the principal axes of each layer's gradients."""

from collections.abc import Iterable

import torch
from torch import Tensor

NEW_AXES_EVERY = 40  # steps


class _Layer:
    def __init__(self, weights: Tensor) -> None:
        self.weights = weights
        self.mean, self.square = torch.zeros_like(weights), torch.zeros_like(weights)
        self.moments = [self.mean @ self.mean.mT, self.mean.mT @ self.mean]
        self.axes: list[Tensor] = []


class Soap:
    def __init__(self, layers: Iterable[Tensor]) -> None:
        """Each is (members, outputs, inputs)."""
        self._layers, self._count = [_Layer(each) for each in layers], 0

    def step(self, rate: float) -> None:
        self._count += 1
        for layer in self._layers:
            gradient = layer.weights.grad
            assert gradient is not None
            layer.moments[0].baddbmm_(gradient, gradient.mT, beta=0.99)
            layer.moments[1].baddbmm_(gradient.mT, gradient, beta=0.99)
            if self._count in (1, 2, 4, 8, 16) or self._count % NEW_AXES_EVERY == 0:
                layer.axes = [_principal_axes(moment) for moment in layer.moments]
            left, right = layer.axes
            layer.mean.lerp_(gradient, 0.1)
            layer.square.lerp_((left.mT @ gradient @ right).square_(), max(0.02, 1 / self._count))
            turned = (left.mT @ layer.mean @ right).div_(layer.square.sqrt().add_(1e-12))
            layer.weights.sub_(left @ turned.clamp_(-1, 1) @ right.mT, alpha=rate)


def _principal_axes(moment: Tensor) -> Tensor:
    """On the CPU, which is quicker at this size, and in double, which always converges."""
    axes = torch.linalg.eigh(moment.cpu().double().nan_to_num(0, 0, 0))[1]
    return axes.to(moment)
