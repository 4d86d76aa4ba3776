import numpy as np
import pytest
import torch
from scipy.special import sph_harm_y

from amodal_recon.errors import InputError
from amodal_recon.geometry import poses
from amodal_recon.geometry.cameras import Camera
from amodal_recon.scenes.splats.model import Splats, rasterise, splat_device

CAMERA = Camera(75, 41, 60.0, 55.0, 35.2, 21.7)  # two tiles each way, both cut short
VIEW = torch.tensor(poses.from_angles((0.2, -0.1, 0.3), 0.3, -0.2, 0.1))


def scattered(seed, count=203, harmonics=4, size=-2.5):
    """Some are behind the camera, far beside the view, too faint, or opaque enough to end a ray."""
    torch.manual_seed(seed)
    return Splats(
        torch.randn(count, 3) * torch.tensor([1.5, 1, 1.5]) + torch.tensor([0, 0, 2.5]),
        torch.randn(count, 4),
        size + torch.randn(count, 3) * 0.8,
        torch.randn(count) * 4 + 1,
        torch.randn(count, harmonics, 3) * 0.7,
    )


def basis(directions, count):
    """scipy's complex harmonics, made real."""
    x, y, z = directions.T
    orders = [(n, m) for n in range(4) for m in range(-n, n + 1)][:count]
    values = [sph_harm_y(n, abs(m), np.arccos(z), np.arctan2(y, x)) for n, m in orders]
    parts = [v.imag if m < 0 else v.real for v, (_, m) in zip(values, orders, strict=True)]
    return np.array(parts).T * [np.sqrt(2) if m else 1 for _, m in orders]


def smooth_basis(directions, count):
    """The same as cubics that torch can differentiate."""

    def monomials(at):
        powers = [p for p in np.ndindex(4, 4, 4) if sum(p) in (2, 3)]
        return torch.stack([at[:, 0] ** a * at[:, 1] ** b * at[:, 2] ** c for a, b, c in powers], 1)

    samples = torch.nn.functional.normalize(torch.randn(99, 3).double())
    wanted = torch.tensor(basis(samples.numpy(), count))
    return monomials(directions) @ torch.linalg.lstsq(monomials(samples), wanted).solution


def twin(splats, camera, view):
    """Every Gaussian against every pixel, in doubles."""
    means, quaternions, log_scales, logits, harmonics = (each.double() for each in splats)
    w, vector = torch.nn.functional.normalize(quaternions).split((1, 3), 1)
    skew = torch.cross(torch.eye(3).double()[None], vector[:, None].expand(-1, 3, 3), dim=2)
    turns = torch.eye(3) + 2 * w[..., None] * skew + 2 * skew @ skew
    at = means @ view[:3, :3].T + view[:3, 3]
    focal, size = torch.tensor([camera.fx, camera.fy]), torch.tensor(camera.shape[::-1])
    centre, slopes = torch.tensor([camera.cx, camera.cy]).double() + 0.5, at[:, :2] / at[:, 2:]
    limited = slopes.clamp((-centre - 0.15 * size) / focal, (1.15 * size - centre) / focal)
    jacobian = torch.cat([torch.eye(2).expand(len(at), 2, 2), -limited[..., None]], 2)
    axes = (jacobian * (focal / at[:, 2:])[..., None]) @ view[:3, :3] @ turns
    axes = axes * log_scales.exp()[:, None]
    conics = (axes @ axes.mT + 0.3 * torch.eye(2)).inverse()
    pixels = torch.cartesian_prod(*map(torch.arange, camera.shape)).flip(1) + 0.5
    away = pixels - (slopes * focal + centre)[:, None]
    alphas = logits.sigmoid()[:, None] * torch.exp(-0.5 * ((away @ conics) * away).sum(2))
    alphas = alphas.clamp_max(0.999) * (alphas >= 1 / 255) * (at[:, 2:] >= 0.01)
    rays = torch.nn.functional.normalize(means - view.inverse()[:3, 3])
    colours = (smooth_basis(rays, harmonics.shape[1])[..., None] * harmonics).sum(1) + 0.5
    values = torch.cat([colours.clamp_min(0), torch.ones(len(at), 1), at[:, 2:]], 1)
    order = at[:, 2].argsort()
    after = (1 - alphas[order]).cumprod(0)
    weights = after / (1 - alphas[order]) * alphas[order] * (after > 1e-4)
    return (values[order].T @ weights).reshape(5, *camera.shape)


def stacked(splats, camera, view):
    colour, alpha, depth = rasterise(splats, camera, view)
    return torch.cat([colour, alpha[None], depth[None]])


def with_gradients(draw, splats):
    splats = Splats(*(each.clone().requires_grad_() for each in splats))
    view = VIEW.clone().requires_grad_()
    image = draw(splats, CAMERA, view).cpu()
    weights = torch.randn(image.shape, generator=torch.Generator().manual_seed(0))
    gradients = torch.autograd.grad((image * weights).sum(), [*splats, view])
    return image.detach(), *(each.cpu() for each in gradients[:-1]), gradients[-1][:3]


def assert_alike(ours, theirs, share):
    for name, a, b in zip(("image", *Splats._fields, "view"), ours, theirs, strict=True):
        assert b.norm() > 0 and (a - b).norm() < share * b.norm(), name


@pytest.mark.parametrize(("harmonics", "size"), [(1, -3.5), (4, -2.5), (9, -1.0), (16, -2.0)])
def test_values_and_gradients_match_the_twin(harmonics, size):
    splats = scattered(harmonics, harmonics=harmonics, size=size)
    assert_alike(with_gradients(stacked, splats), with_gradients(twin, splats), 1e-3)


@pytest.mark.skipif(splat_device().type != "cuda", reason="needs CUDA and gsplat")
def test_values_and_gradients_match_gsplat():
    splats = scattered(0, harmonics=16)
    assert_alike(with_gradients(stacked, splats), with_gradients(stacked, splats.to("cuda")), 5e-3)


def test_the_number_of_threads_changes_nothing():
    splats, found, threads = scattered(0, count=20_001, size=-4), [], torch.get_num_threads()
    for count in (1, 3):
        torch.set_num_threads(count)
        found.append(with_gradients(stacked, splats))
    torch.set_num_threads(threads)
    assert all(map(torch.equal, found[0][:-1], found[1][:-1]))


def test_broken_gaussians_are_not_drawn_and_none_give_a_blank():
    splats = scattered(0)
    whole = rasterise(splats.take(slice(5, None)), CAMERA, VIEW)
    splats.means[0], splats.means[1], splats.logits[2] = torch.nan, torch.inf, torch.nan
    splats.quaternions[3], splats.log_scales[4] = 0, torch.nan
    assert torch.equal(rasterise(splats, CAMERA, VIEW).colour, whole.colour)
    assert not rasterise(splats.take(slice(0)), CAMERA, VIEW).alpha.any()
    with pytest.raises(InputError, match="megapixels"):
        rasterise(splats, CAMERA.resized(10_000, 10_000), VIEW)
