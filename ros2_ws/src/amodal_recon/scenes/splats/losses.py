"""How far a render is from a photo, and from a depth prior. Images are (3, height, width)."""

from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.autograd import Function
from torch.nn.functional import conv2d

SSIM_SHARE = 0.2
C1, C2 = 0.01**2, 0.03**2
_WINDOW = cv2.getGaussianKernel(11, 1.5).astype(np.float32)


def _blur(planes: Tensor) -> Tensor:
    """With zeros beyond the edges, which makes it its own adjoint."""
    if planes.is_cuda:
        window = planes.new_tensor(_WINDOW)[None, None]
        return conv2d(conv2d(planes[:, None], window, padding="same"), window.mT, padding="same")[
            :, 0
        ]
    out = torch.empty(planes.shape)
    for plane, blurred in zip(planes.numpy(), out.numpy(), strict=True):
        cv2.sepFilter2D(plane, -1, _WINDOW, _WINDOW, blurred, borderType=cv2.BORDER_CONSTANT)
    return out


class _Ssim(Function):
    """The mean similarity of (C, H, W) images. Autograd would take three times as long."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, y: Tensor) -> Tensor:
        mean_x, mean_y = _blur(x), _blur(y)
        product, squares = mean_x * mean_y, torch.addcmul(mean_x.square(), mean_y, mean_y)
        common = _blur(x * y).sub_(product).mul_(2).add_(C2)
        spread = _blur(torch.addcmul(x.square(), y, y)).sub_(squares).add_(C2)
        level, bright = product.mul_(2).add_(C1), squares.add_(C1)
        shrink = (bright * spread).reciprocal_()
        similarity = (level * common).mul_(shrink)
        by_mean = (common - level).mul_(mean_y)
        by_mean.addcmul_(mean_x.mul_(similarity), bright.sub_(spread)).mul_(shrink)
        ctx.slope = _blur(by_mean).addcmul_(y, _blur(level.mul_(shrink)))
        ctx.slope.addcmul_(x, _blur(similarity / spread), value=-1)
        return similarity.mean()

    @staticmethod
    def backward(ctx: Any, pull: Tensor) -> tuple[Tensor, None]:
        return ctx.slope * (2 * pull / ctx.slope.numel()), None


def colour_loss(rendered: Tensor, photo: Tensor) -> Tensor:
    """L1, and the structural dissimilarity of the brightness."""
    similarity = _Ssim.apply(rendered.mean(0, keepdim=True), photo.mean(0, keepdim=True))
    return (1 - SSIM_SHARE) * (rendered - photo).abs().mean() + SSIM_SHARE * (1 - similarity)


def depth_loss(rendered: Tensor, prior: Tensor) -> Tensor:
    """One less the correlation of two inverse depths."""
    a, b = rendered - rendered.mean(), prior - prior.mean()
    return 1 - (a * b).sum() / (a.square().sum() * b.square().sum() + 1e-12).sqrt()
