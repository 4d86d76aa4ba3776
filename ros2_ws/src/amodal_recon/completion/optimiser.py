"""Muon for weight matrices and Adam for the rest, with state that fits in a safetensors file."""

import torch
from torch import Tensor, nn


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Push all singular values towards one, by Newton-Schulz steps."""
    if len(matrix) > matrix.shape[1]:
        return _orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix


class Muon:
    """torch's own is too new for most robots, and takes no convolutions."""

    def __init__(self, network: nn.Module) -> None:
        self.parameters = dict(network.named_parameters())
        self.state = {
            f"{moment}.{name}": torch.zeros_like(parameter)
            for name, parameter in self.parameters.items()
            for moment in ("mean", "square")
        }

    @torch.no_grad()
    def step(self, rate: float, count: int) -> None:
        """Take step number `count`, from 1, and clear the gradients."""
        for name, parameter in self.parameters.items():
            gradient, parameter.grad = parameter.grad, None
            assert gradient is not None
            mean = self.state[f"mean.{name}"].lerp_(gradient, 0.08)
            if min(len(parameter), parameter[0].numel()) >= 8 and not name.startswith("head"):
                ahead = gradient.lerp(mean, 0.92).flatten(1)
                update = _orthogonalise(ahead) * (0.2 * max(ahead.shape) ** 0.5)
                parameter.mul_(1 - 0.03 * rate).sub_(update.reshape(parameter.shape), alpha=rate)
            else:
                square = self.state[f"square.{name}"].lerp_(gradient**2, 0.01)
                spread = (square / (1 - 0.99**count)).sqrt() + 1e-10
                parameter.sub_(mean / (1 - 0.92**count) / spread, alpha=rate)
