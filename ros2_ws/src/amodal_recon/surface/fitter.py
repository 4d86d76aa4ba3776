"""The one loop that fits every field: descend, and keep the state that best fits the input."""

import math
from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor, nn

from amodal_recon.errors import InputError
from amodal_recon.settings import FitSettings
from amodal_recon.surface.objectives import Draws, Objective, Scales


class Diverged(InputError):
    """No state of a fit was near its input."""

    def __str__(self) -> str:
        return "The fit found no surface near the points: raise --steps, or try another --kind."


class Problem(Protocol):
    """A field, its input, and how it is to be fitted. `share` is how much of the fit is done."""

    @property
    def field(self) -> nn.Module: ...

    draws: Draws
    scales: Scales
    check_every: int  # steps
    worst_misfit: float  # that still counts as a fit

    def queries(self) -> tuple[Tensor, Tensor]:
        """A batch of points near the input, and the point to pull each one to."""

    def priors(self, share: float) -> Tensor | float: ...

    def descend(self, share: float) -> None: ...

    def misfit(self) -> float:
        """How far the field's surface is from the input."""


def fit(
    problem: Problem, settings: FitSettings, steps: int, on_step: Callable[[], None] = lambda: None
) -> None:
    field, objective = problem.field, Objective(settings, problem.scales, problem.draws)
    least, best = math.inf, {}
    for step in range(1, steps + 1):
        share = (step - 0.5) / steps
        field.zero_grad()
        (objective(field, *problem.queries()) + problem.priors(share)).backward()
        with torch.no_grad():
            problem.descend(share)
        on_step()
        if (steps - step) % problem.check_every:
            continue
        if not all(values.isfinite().all() for values in field.parameters()):
            break
        if (misfit := problem.misfit()) < least:
            least, best = misfit, {name: v.clone() for name, v in field.state_dict().items()}
    if not least <= problem.worst_misfit:
        raise Diverged
    field.load_state_dict(best)
