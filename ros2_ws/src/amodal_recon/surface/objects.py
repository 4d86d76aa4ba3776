"""One closed object, in the unit cube, as the zero set of a network."""

import math
from collections.abc import Callable
from itertools import count

import numpy as np
import torch
from torch import Tensor

from amodal_recon.accelerator import best_device
from amodal_recon.jit import Array, default_threads
from amodal_recon.settings import FitSettings
from amodal_recon.surface.contours import Triangles, zero_set
from amodal_recon.surface.fitter import fit
from amodal_recon.surface.hull import visual_hull
from amodal_recon.surface.neighbourhoods import denoised, some_of, spacing_and_extents, tree_of
from amodal_recon.surface.networks import PaperNetwork, SmallNetworks
from amodal_recon.surface.objectives import Draws, Scales, slopes_and_normals
from amodal_recon.surface.soap import Soap

CELL, MARGIN = 1 / 256, 0.05  # of the final mesh; and around the points
STEPS = {"fast": 500, "paper": 40_000}
AT_ONCE = {"cpu": 1024, "cuda": 1 << 17}  # points
MEMBERS = 4  # whose mean is the field: each goes wrong in other places
HELD_OUT = 8  # one point in so many, from the trial fit that measures the noise
CLEAN = 0.28  # spacings by which a fit misses new points even where there is no noise
COARSEST = 3000  # points that set the spacing: a small network resolves no more


class _Object:
    field: PaperNetwork | SmallNetworks

    def __init__(self, points: Array, settings: FitSettings) -> None:
        self.points, self.tree = points, tree_of(points)
        self.draws, self._rng = Draws(settings.seed, best_device()), np.random.default_rng(0)
        self.spacing = spacing_and_extents(some_of(points, COARSEST))[0]
        self.worst_misfit = 2 * self.spacing + 0.02

    def around(self, spread: float | Array, total: int) -> Array:
        chosen = self._rng.integers(len(self.points), size=total)
        spreads = np.broadcast_to(spread, len(self.points))[chosen, None]
        return self.points[chosen] + spreads * self._rng.standard_normal((total, 3))

    def with_targets(self, queries: Array) -> Tensor:
        return self.draws.tensor(np.c_[queries, self.points[self.tree.query(queries)[1]]])

    @torch.no_grad()
    def distances(self, points: Array) -> Array:
        """Into one array: a list of small results would keep the heap from shrinking."""
        found, step = np.empty(len(points), np.float32), AT_ONCE[self.draws.device.type]
        for start in range(0, len(points), step):
            part = self.draws.tensor(points[None, start : start + step])
            found[start : start + step] = self.field.distances(part).mean(0).cpu().numpy()
        return found

    def mesh(self, cell: float) -> Triangles:
        """The network is asked at every fourth node, and at the rest only near its surface."""
        corner = self.points.min(axis=0) - MARGIN
        shape = np.ceil((np.ptp(self.points, axis=0) + 2 * MARGIN) / (4 * cell)).astype(int) + 1
        coarse = self.distances(np.indices(shape).reshape(3, -1).T * 4 * cell + corner)
        coarse_field = torch.from_numpy(coarse.reshape(1, 1, *shape))
        size = (4 * shape - 3).tolist()
        values = torch.nn.functional.interpolate(
            coarse_field, size, mode="trilinear", align_corners=True
        )[0, 0].numpy()
        near = (values < 3 * cell) & (values > -3 * cell)
        values[near] = self.distances(np.argwhere(near) * cell + corner)
        values /= cell
        vertices, faces = zero_set(values)
        return Triangles(vertices * cell + corner, faces)

    def chamfer(self, cell: float) -> float:
        vertices = some_of(self.mesh(cell).vertices, 100_000)
        if not len(vertices):
            return math.inf
        there, back = self.tree.query(vertices)[0], tree_of(vertices).query(self.points)[0]
        return float(there.mean() + back.mean()) / 2


class PaperObject(_Object):
    """The published network and schedule, with the constants of the authors' code."""

    check_every = 1000

    def __init__(self, points: Array, settings: FitSettings) -> None:
        super().__init__(points, settings)
        sigma = self.tree.query(points, [min(51, len(points))])[0][:, 0]
        rho = float(sigma.mean()) / 23
        self.scales, self.field = Scales(math.sqrt(rho), 66 * rho), PaperNetwork(self.draws)
        spreads = 0.25 * math.sqrt(len(points) / 20_000) * sigma
        self._pairs = self.with_targets(self.around(spreads, 1_000_000))
        self._adam = torch.optim.Adam(self.field.parameters())

    def queries(self) -> tuple[Tensor, Tensor]:
        return self.draws.rows(self._pairs, 1, 5000).split(3, -1)

    def priors(self, share: float) -> float:
        return 0.0

    def descend(self, share: float) -> None:
        cooling = (1 + math.cos(math.pi * (40 * share - 1) / 39)) / 2
        self._adam.param_groups[0]["lr"] = 1e-3 * (40 * share if 40 * share < 1 else cooling)
        self._adam.step()

    def misfit(self) -> float:
        return self.chamfer(CELL)


class FastObject(_Object):
    """Small networks, with priors that stand in for a long schedule. Lengths scale with spacing."""

    check_every = 125

    def __init__(self, points: Array, settings: FitSettings, members: int) -> None:
        super().__init__(points, settings)
        spacing, self._members = self.spacing, members
        self.scales = Scales(0.6 * spacing, 5 * spacing, robust_share=0.15, sideways=0.1)
        self.field = SmallNetworks(self.draws, members)
        self._soap = Soap(self.field.parameters())
        self._points = self.draws.tensor(points)
        self._pairs = self.with_targets(self.around(0.3 * spacing, 60_000))
        box = points.min(axis=0) - 1.6 * MARGIN, points.max(axis=0) + 1.6 * MARGIN
        space = np.r_[self.around(1.2 * spacing, 60_000), self._rng.uniform(*box, (30_000, 3))]
        hull = visual_hull(points, spacing, settings.threads or default_threads())
        self._space = self.draws.tensor(
            np.c_[space, hull.distances(space), self.tree.query(space)[0]]
        )

    def queries(self) -> tuple[Tensor, Tensor]:
        return self.draws.rows(self._pairs, self._members, 200).split(3, -1)

    def priors(self, share: float) -> Tensor:
        spacing, draws = self.spacing, self.draws
        space, on = (
            draws.rows(self._space, self._members, 400),
            draws.rows(self._points, self._members, 300),
        )
        beside = on + 0.4 * spacing * draws.normal(*on.shape)
        distances, gradients = self.field(torch.cat([space[..., :3], on, beside], 1))
        slopes, normals = slopes_and_normals(gradients)
        anywhere, misses, _ = distances.split([400, 300, 300], 1)
        _, here, there = normals.split([400, 300, 300], 1)
        hull, nearest = space[..., 3] - 0.3 * spacing, space[..., 4]
        skin = max(0.12 * spacing, 1.3 * CELL)
        under = (on - here * (misses[..., None] + skin))[:, :150].detach()
        bends = 2 - 2 * (here * there).sum(-1).abs()
        terms = [
            (misses.square() + (0.07 * spacing) ** 2).sqrt(),  # through the points
            (hull - anywhere).relu() * (hull > 0),  # what is seen from afar stays outside
            (nearest - spacing - anywhere.abs()).relu(),  # no surface far from every point
            (self.field(under)[0] + 0.85 * skin).relu(),  # thin parts keep an inside
            0.2 * spacing * (slopes - 1).abs(),  # a distance has slope one
            0.12 * spacing * (bends + 1e-3).sqrt(),  # flat between creases
            0.3 * spacing * (anywhere.abs() * (-5 / spacing)).exp() * slopes[:, :400],  # least area
        ]
        if share < 0.2:  # from the sphere to the hull, which then shrinks onto the points
            terms.append((1 - share / 0.2) * (anywhere - hull + 0.1 * spacing).abs())
        return torch.stack([term.mean() for term in terms]).sum()

    def descend(self, share: float) -> None:
        self._soap.step(0.02 * min(share / 0.06, 1, (1 - share) / 0.7 + 0.01))

    def misfit(self) -> float:
        return self.chamfer(3 * CELL)


def fit_object(
    points: Array, settings: FitSettings, progress: Callable[[int, int], None]
) -> Triangles:
    torch.set_num_threads(settings.threads or default_threads())
    steps, done = settings.steps or STEPS[settings.preset], count(1)
    trial_steps = steps // 2 if settings.preset == "fast" and len(points) >= 200 else 0

    def on_step() -> None:
        progress(next(done), trial_steps + steps)

    if trial_steps:
        points = _without_noise(points, settings, trial_steps, on_step)
    problem = (
        FastObject(points, settings, MEMBERS)
        if settings.preset == "fast"
        else PaperObject(points, settings)
    )
    fit(problem, settings, steps, on_step)
    return problem.mesh(CELL)


def _without_noise(
    points: Array, settings: FitSettings, steps: int, on_step: Callable[[], None]
) -> Array:
    """Neighbours alone cannot tell noise from a thin board, but points held out of a fit can."""
    held = np.random.default_rng(0).permutation(len(points)) % HELD_OUT == 0
    trial = FastObject(points[~held], settings, 1)
    fit(trial, settings, steps, on_step)
    distances, gradients = trial.field(trial.draws.tensor(points[held])[None])
    misses = distances.detach().abs() / slopes_and_normals(gradients.detach())[0]
    variance = (1.48 * float(misses.median())) ** 2 - (CLEAN * trial.spacing) ** 2
    neighbours = min(max(len(points) // 34, 30), 100)
    return denoised(points, math.sqrt(variance), neighbours) if variance > 0 else points
