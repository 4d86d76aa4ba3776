"""Neural-Pull, and its two distributionally robust forms (Ouasfi et al., CVPR 2025).

Points are (..., N, 3). Leading axes are independent fits that share a step.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from amodal_recon.settings import FitSettings

Field = Callable[[Tensor], tuple[Tensor, Tensor]]  # points to signed distances and gradients

SINKHORN_SAMPLES = 5
ROBUST_WEIGHT = 0.2
# WDRO, for a shape in the unit cube
ASCENTS, ASCENT_STEP, FIRST_MULTIPLIER, BUDGET, MULTIPLIER_RATE = 2, 1e-3, 80.0, 1e-4, 1e3
JITTER = math.sqrt(BUDGET / 1.5)  # spends the budget of transport


class Draws:
    """Seeded random numbers on a device."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self.device, self._generator = device, torch.Generator(device).manual_seed(seed)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self._generator, device=self.device)

    def rows(self, table: Tensor, *shape: int) -> Tensor:
        picks = torch.randint(len(table), shape, generator=self._generator, device=self.device)
        return table.index_select(0, picks.flatten()).unflatten(0, shape)

    def tensor(self, values: object) -> Tensor:
        return torch.as_tensor(values, dtype=torch.float32, device=self.device)


@dataclass(frozen=True)
class Scales:
    """Lengths are in the field's units."""

    spread: float  # of Sinkhorn's samples: the root of the paper's rho
    temperature: float  # lambda times rho
    robust_share: float = 1.0  # of the queries, which also get the robust term
    sideways: float = 1.0  # the weight of a miss along the surface, beside one across it
    cube: float = 1.0  # the length that WDRO's constants take for 1


def slopes_and_normals(gradients: Tensor) -> tuple[Tensor, Tensor]:
    slopes = (gradients.square().sum(-1) + 1e-12).sqrt()
    return slopes, gradients / slopes[..., None]


def pull_loss(field: Field, queries: Tensor, targets: Tensor, sideways: float = 1.0) -> Tensor:
    """How far each query lands from its target when the field pulls it to the surface."""
    distances, gradients = field(queries)
    offsets = queries - targets
    heights = (offsets * slopes_and_normals(gradients)[1]).sum(-1)
    aside = (offsets.square().sum(-1) - heights.square()).relu()
    return ((heights - distances).square() + sideways * aside + 1e-10).sqrt()


class Objective:
    def __init__(self, settings: FitSettings, scales: Scales, draws: Draws) -> None:
        self._name, self._scales, self._draws = settings.objective, scales, draws
        self.multiplier = draws.tensor(FIRST_MULTIPLIER)  # WDRO's lambda
        self.variances = draws.tensor([1.0, 1.0]).requires_grad_()  # lambda 1 and 2
        self._learner = torch.optim.Adam([self.variances]) if settings.learned_weights else None

    def __call__(self, field: Field, queries: Tensor, targets: Tensor) -> Tensor:
        scales, count = self._scales, queries.shape[-2]
        if self._name == "neural-pull":
            return pull_loss(field, queries, targets, scales.sideways).mean()
        robust = math.ceil(count * scales.robust_share)
        moved, aims = queries[..., :robust, :], targets[..., :robust, :]
        if self._name == "sdro":
            moved, aims = (each.repeat_interleave(SINKHORN_SAMPLES, -2) for each in (moved, aims))
            moved = moved + scales.spread * self._draws.normal(*moved.shape)
        else:
            moved = self._worst_near(field, moved, aims)
        both = torch.cat([queries, moved], -2), torch.cat([targets, aims], -2)
        plain, worst = pull_loss(field, *both, scales.sideways).tensor_split([count], -1)
        if self._name == "sdro":
            worst = soft_maximum(worst.unflatten(-1, (robust, -1)), scales.temperature)
        return self._weigh(plain.mean(), worst.mean())

    def _worst_near(self, field: Field, queries: Tensor, targets: Tensor) -> Tensor:
        cube = self._scales.cube
        shift = JITTER * self._draws.normal(*queries.shape)
        for _ in range(ASCENTS):
            moved = (queries + cube * shift).requires_grad_()
            loss = pull_loss(field, moved, targets, self._scales.sideways)
            (uphill,) = torch.autograd.grad(loss.sum(), moved)
            shift = shift + ASCENT_STEP * (uphill - self.multiplier * shift)
        cost = shift.square().sum(-1).mean() / 2
        self.multiplier = (self.multiplier - MULTIPLIER_RATE * (BUDGET - cost)).relu()
        return queries + cube * shift

    def _weigh(self, plain: Tensor, worst: Tensor) -> Tensor:
        if not self._learner:
            return plain.lerp(worst, ROBUST_WEIGHT)
        losses = torch.stack([plain, worst])
        self._learner.zero_grad()
        (losses.detach() / (2 * self.variances) + self.variances.log1p()).sum().backward()
        self._learner.step()
        # Only their ratio matters to the field, and a sum of one keeps its priors in proportion.
        weights = self.variances.detach().clamp_(min=1e-3).reciprocal()
        return (losses * weights).sum() / weights.sum()


def soft_maximum(losses: Tensor, temperature: float) -> Tensor:
    """Sinkhorn's dual over the last axis: the mean when hot, the largest when cold."""
    return temperature * ((losses / temperature).logsumexp(-1) - math.log(losses.shape[-1]))
