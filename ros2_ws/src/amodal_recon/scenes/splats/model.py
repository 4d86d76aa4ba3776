"""Gaussian splats, and the one interface to their rasterisers."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import NamedTuple

import torch
from torch import Tensor

from amodal_recon.accelerator import best_device
from amodal_recon.errors import InputError
from amodal_recon.geometry.cameras import Camera
from amodal_recon.jit import Array
from amodal_recon.scenes.splats import cpu
from amodal_recon.scenes.splats.compositing import MAX_SIDE
from amodal_recon.scenes.splats.harmonics import FLAT

MAX_PIXELS = 64_000_000


class Splats(NamedTuple):
    """As splat files hold them, in float32."""

    means: Tensor  # (N, 3)
    quaternions: Tensor  # (N, 4) w x y z, of any length
    log_scales: Tensor  # (N, 3)
    logits: Tensor  # (N,) of the opacities
    harmonics: Tensor  # (N, 1 or 4 or 9 or 16, 3); a colour is their sum plus a half

    def to(self, device: torch.device | str) -> "Splats":
        return Splats(*(each.detach().to(device) for each in self))

    def take(self, chosen: Tensor | slice) -> "Splats":
        return Splats(*(each[chosen] for each in self))

    def colours(self) -> Array:
        """(N, 3) uint8, without what depends on the direction."""
        return (
            (255 * (FLAT * self.harmonics[:, 0] + 0.5)).round().clamp(0, 255).byte().cpu().numpy()
        )


def joined(parts: Sequence[Splats]) -> Splats:
    return Splats(*map(torch.cat, zip(*parts, strict=True)))


class Render(NamedTuple):
    colour: Tensor  # (3, height, width), over black
    alpha: Tensor  # (height, width)
    weighted_depth: Tensor  # z times alpha

    @property
    def depth(self) -> Tensor:
        return self.weighted_depth / self.alpha.clamp_min(1e-10)

    def rgb(self) -> Array:
        """(height, width, 3) uint8."""
        levels = self.colour.detach().mul(255).clamp_(0, 255).round_().byte()
        return levels.permute(1, 2, 0).contiguous().cpu().numpy()


def splat_device() -> torch.device:
    """CUDA only serves with gsplat."""
    return best_device() if find_spec("gsplat") else torch.device("cpu")


def check_size(camera: Camera) -> None:
    if max(camera.shape) > MAX_SIDE or camera.width * camera.height > MAX_PIXELS:
        raise InputError(
            f"An image of {camera.width} x {camera.height} is over the limits of {MAX_SIDE} a "
            f"side and {MAX_PIXELS // 10**6} megapixels: give a smaller --camera."
        )


def rasterise(splats: Splats, camera: Camera, view: Tensor) -> Render:
    """`view` is camera from world. It and the splats get gradients; the camera does not."""
    check_size(camera)
    shapes = splats.means, splats.quaternions, splats.log_scales.exp(), splats.logits.sigmoid()
    view = view.to(splats.means)
    if splats.means.is_cuda:
        image = _with_gsplat(shapes, splats.harmonics, view, camera)
    else:
        colours = cpu.Shade.apply(splats.harmonics, splats.means, view.inverse()[:3, 3])
        image = cpu.Draw.apply(*shapes, colours, view, camera)
    colour, weighted_depth, alpha = image.split((3, 1, 1))
    return Render(colour, alpha.squeeze(0), weighted_depth.squeeze(0))


def _with_gsplat(
    shapes: Sequence[Tensor], harmonics: Tensor, view: Tensor, camera: Camera
) -> Tensor:
    from gsplat import rasterization

    if not len(harmonics):  # gsplat divides by their number
        return view.new_zeros(5, *camera.shape)
    matrix = view.new_tensor(camera.matrix)
    matrix[:2, 2] += 0.5  # its first pixel's centre
    image, alpha, _ = rasterization(
        *shapes,
        harmonics,
        view[None],
        matrix[None],
        camera.width,
        camera.height,
        sh_degree=round(harmonics.shape[1] ** 0.5) - 1,
        render_mode="RGB+D",
    )
    return torch.cat([image[0], alpha[0]], -1).permute(2, 0, 1)
