"""The CPU rasteriser, as torch functions. It follows gsplat's conventions."""

from collections.abc import Callable
from dataclasses import astuple
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import Function

from amodal_recon.geometry.cameras import Camera
from amodal_recon.jit import Array, for_each, plain, spread
from amodal_recon.lanes import LANES
from amodal_recon.scenes.splats import compositing, harmonics, projection
from amodal_recon.scenes.splats.compositing import HIGH, Layers
from amodal_recon.scenes.splats.projection import RUN, Shapes


def _array(tensor: Tensor) -> Array:
    return plain(tensor.detach().numpy(), np.float32)


def _each(kernel: Callable[..., None], count: int, *arguments: Any) -> None:
    spread(partial(kernel, *arguments), count, torch.get_num_threads(), RUN)


def _each_run(kernel: Callable[..., None], count: int, *arguments: Any) -> None:
    spread(partial(kernel, *arguments), -(-count // RUN), torch.get_num_threads(), 1)


class Shade(Function):
    """(N, K, 3) harmonics, means and the camera's position, to (N, 3) colours."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, means: Tensor, eye: Tensor) -> Tensor:
        colours = np.empty((len(means), 3), np.float32)
        ctx.held = _array(weights.flatten(1)), _array(means), _array(eye), colours
        _each_run(harmonics.shade, len(means), *ctx.held)
        return torch.from_numpy(colours)

    @staticmethod
    def backward(ctx: Any, pulls: Tensor) -> tuple[Tensor, ...]:
        found = np.empty_like(ctx.held[0]), np.empty_like(ctx.held[1])
        _each_run(harmonics.shade_back, len(pulls), *ctx.held, _array(pulls), *found)
        of_weights, of_rays = map(torch.from_numpy, found)
        return of_weights.unflatten(1, (-1, 3)), of_rays, -torch.ones(len(pulls)) @ of_rays


class Draw(Function):
    """Gaussians to a (5, height, width) image: colour, depth times alpha, and alpha."""

    @staticmethod
    def forward(
        ctx: Any,
        means: Tensor,
        quaternions: Tensor,
        scales: Tensor,
        opacities: Tensor,
        colours: Tensor,
        view: Tensor,
        camera: Camera,
    ) -> Tensor:
        count = len(means)
        shapes = Shapes(_array(means), _array(quaternions), _array(scales))
        ctx.projected = shapes, _array(view), tuple(map(np.float32, astuple(camera)))
        ctx.layers = layers = Layers(
            np.empty((count, projection.COLUMNS), np.float32),
            _array(opacities),
            _array(colours),
            np.empty((count, 4), np.int16),
            np.empty(count, np.int64),
        )
        _each_run(projection.project, count, *ctx.projected, layers.ellipses)
        _each(compositing.bound, count, layers, camera.width, camera.height)
        ctx.rows = rows = _rows_of_keys(layers, camera.height)
        ctx.image = image = np.empty((5, *camera.shape), np.float32)

        def draw(row: int) -> None:
            rows[row].sort()
            compositing.draw_row(layers, rows[row], row, _scratch(), image)

        for_each(draw, range(len(rows)), torch.get_num_threads())
        return torch.from_numpy(image)

    @staticmethod
    def backward(ctx: Any, of_image: Tensor) -> tuple[Tensor | None, ...]:
        layers, rows, pulls, count = ctx.layers, ctx.rows, _array(of_image), len(ctx.layers.boxes)
        entries = np.empty((sum(map(len, rows)), compositing.COLUMNS), np.float32)

        def draw(row: int) -> None:
            compositing.draw_row_back(layers, rows[row], row, _scratch(), ctx.image, pulls, entries)

        for_each(draw, range(len(rows)), torch.get_num_threads())
        of_ellipses, *of_looks = map(np.empty_like, layers[:3])
        _each(compositing.sum_entries, count, layers, entries, of_ellipses, *of_looks)
        of_shapes = Shapes(*map(np.empty_like, ctx.projected[0]))
        of_view = np.zeros((-(-count // RUN), 4, 4, LANES), np.float32)
        _each_run(projection.project_back, count, *ctx.projected, of_ellipses, of_shapes, of_view)
        return *map(torch.from_numpy, (*of_shapes, *of_looks, of_view.sum((0, 3)))), None


def _scratch() -> Array:
    return np.empty(compositing.PLANES * compositing.PLANE, np.float32)


def _rows_of_keys(layers: Layers, height: int) -> list[Array]:
    counts = np.zeros(-(-height // HIGH), np.int64)
    compositing.count_entries(layers, counts)
    keys, ends = np.empty(counts.sum(), np.uint64), counts.cumsum()
    compositing.list_entries(layers.boxes, layers.ellipses.view(np.int32), ends - counts, keys)
    return np.split(keys, ends[:-1])
