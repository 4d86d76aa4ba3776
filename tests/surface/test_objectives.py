"""The losses and the fields, against closed forms and plain autograd."""

import numpy as np
import pytest
import torch

from amodal_recon.accelerator import best_device
from amodal_recon.api import FitSettings
from amodal_recon.surface.lattice import Lattice
from amodal_recon.surface.networks import PaperNetwork, SmallNetworks
from amodal_recon.surface.objectives import Draws, Objective, Scales, pull_loss, soft_maximum
from amodal_recon.surface.objects import PaperObject
from worlds import sphere


@pytest.fixture
def draws():
    return Draws(0, best_device())


def plane(points):
    """z = 0, with too steep a slope."""
    return 2 * points[..., 2], points.new_tensor([0, 0, 2.0]).expand_as(points)


def test_the_pull_loss_is_the_distance_from_the_pulled_query_to_its_target(draws):
    queries, targets = draws.normal(50, 3), draws.normal(50, 3)
    misses = queries * queries.new_tensor([1, 1, -1]) - targets
    torch.testing.assert_close(pull_loss(plane, queries, targets), misses.norm(dim=1))
    torch.testing.assert_close(pull_loss(plane, queries, targets, 0), misses[:, 2].abs())


def test_sinkhorn_lies_between_the_mean_and_the_worst():
    losses = torch.tensor([1.0, 2, 6], dtype=torch.float64)
    assert [soft_maximum(losses, t) for t in (1e5, 1e-5)] == pytest.approx([3, 6], abs=1e-3)
    assert soft_maximum(losses, 2) == pytest.approx(2 * np.log(np.exp([0.5, 1, 3]).mean()))


def test_each_objective_has_its_closed_form(draws):
    on = torch.zeros(20_000, 3, device=draws.device)

    def loss(objective, temperature=1e2):
        scales = Scales(0.1, temperature, sideways=0)
        return float(Objective(FitSettings(objective=objective), scales, draws)(plane, on, on))

    mean_of_normal = np.sqrt(2 / np.pi)
    assert loss("neural-pull") < 1e-4
    assert loss("sdro") == pytest.approx(0.2 * 0.1 * mean_of_normal, rel=0.02)
    assert loss("sdro", 1e-4) == pytest.approx(0.2 * 0.1 * 1.570, rel=0.02)  # the worst of five
    ascended = np.sqrt(1e-4 / 1.5) * mean_of_normal * 0.92**2 + 1e-3 * 1.92
    assert loss("wdro") == pytest.approx(0.2 * ascended, rel=0.02)


def test_wdro_lowers_its_multiplier_while_the_budget_is_not_spent(draws):
    objective = Objective(FitSettings(objective="wdro"), Scales(0.1, 1), draws)
    on = torch.zeros(5000, 3, device=draws.device)
    for _ in range(5):
        objective(plane, on, on)
    assert 79 < objective.multiplier < 80


def test_learned_weights_settle_where_the_papers_total_is_least(draws):
    objective = Objective(FitSettings(learned_weights=True), Scales(1, 1), draws)
    for _ in range(1000):
        objective._weigh(draws.tensor(0.8), draws.tensor(1.2))
    variances = objective.variances.detach().cpu().numpy()
    np.testing.assert_allclose(2 * variances**2 / (1 + variances), [0.8, 1.2], rtol=0.02)


def test_the_small_networks_gradients_are_autograds(draws):
    network, points = SmallNetworks(draws, 2).double(), draws.normal(2, 40, 3).double()
    by_value, by_gradient = draws.normal(2, 40), draws.normal(2, 40, 3)
    points.requires_grad_()
    values = network.distances(points)
    slow = values, torch.autograd.grad(values.sum(), points, create_graph=True)[0]
    results = []
    for values, gradients in (slow, network(points)):
        loss = (values * by_value).sum() + (gradients * by_gradient).sum()
        results.append([values, gradients, *torch.autograd.grad(loss, [points, *network.layers])])
    torch.testing.assert_close(*results)


def test_the_lattice_is_exact_for_a_trilinear_function(draws):
    x, y, z = np.indices((5, 6, 7)).reshape(3, -1)
    index = np.arange(len(x), dtype=np.int32).reshape(5, 6, 7)
    field = Lattice(index, draws.tensor(x * y * z + 2 * y - z))
    x, y, z = (points := draws.normal(100, 3).abs() % 4).T
    values, gradients = field(points)
    torch.testing.assert_close(values, x * y * z + 2 * y - z)
    torch.testing.assert_close(gradients, torch.stack([y * z, x * z + 2, x * y - 1], 1))


def test_the_papers_network_starts_as_a_sphere(draws):
    network, points = PaperNetwork(draws), draws.normal(1, 200, 3)
    points /= points.norm(dim=-1, keepdim=True)
    assert network.distances(0.2 * points).max() < 0 < network.distances(1.2 * points).min()
    assert (network(points)[1] * points).sum(-1).mean().item() == pytest.approx(1, abs=0.35)
    assert sum(each.numel() for each in network.directions) == 7 * 256**2 + 256


def test_the_papers_recipe_has_its_scales_and_descends(rng):
    problem = PaperObject(sphere(rng, 1020, 0.4), FitSettings(preset="paper"))
    assert problem.scales.spread == pytest.approx(0.088, abs=0.002)
    assert problem.scales.temperature == pytest.approx(0.51, abs=0.02)
    queries, targets = (each[:, :200] for each in problem.queries())
    assert (queries - targets).std().item() == pytest.approx(0.010, abs=0.001)
    losses = []
    for step in range(25):
        problem.field.zero_grad()
        losses.append(pull_loss(problem.field, queries, targets).mean())
        losses[-1].backward()
        problem.descend((step + 1) / 5000)
    assert losses[-1] < losses[0] / 2
