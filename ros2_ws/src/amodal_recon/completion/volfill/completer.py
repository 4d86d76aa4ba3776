"""Runs VolFill on a view: visible points to a field, sampled scenes, and their vote."""

import logging
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from amodal_recon.accelerator import best_device
from amodal_recon.completion.fields import Completion, UnusableView
from amodal_recon.completion.shipped import shipped_weights
from amodal_recon.completion.views import View, depth_patches, furthest_m
from amodal_recon.completion.volfill.config import TRUNCATION
from amodal_recon.completion.volfill.model import VolFill, load_weights
from amodal_recon.completion.volfill.released import load_released
from amodal_recon.completion.volfill.visible import cube_of
from amodal_recon.completion.weights import calibrated
from amodal_recon.completion.window import Window
from amodal_recon.errors import InputError
from amodal_recon.geometry import poses
from amodal_recon.priors.moge import Moge
from amodal_recon.sensors.frames import ColourFrame, DepthFrame
from amodal_recon.sensors.images import as_depth
from amodal_recon.settings import Settings

AGREEMENT_M = 0.1  # samples whose surfaces are this near a voxel vote for it
COARSEST_VOXEL_M = 0.16  # limits the range of a small grid
OTHER_PASSES = 6  # MoGe-2 and the VAE cost about as much as so many passes of the DiT


class VolFillCompleter:
    def __init__(self, model: VolFill, moge: Moge | None, settings: Settings) -> None:
        self.model, self.moge, self._settings = model, moge, settings
        self._device = model.latent_mean.device
        self._steps = settings.sampling_steps or model.config.steps
        self._samples = settings.samples or model.config.samples
        self._last: tuple[View, Completion] | None = None  # a view serves several windows

    def complete(self, window: Window, view: View | None = None) -> Completion:
        if view is None:
            raise InputError("VolFill completes views: give the Mapper the same settings as it.")
        if not (self._last and self._last[0] is view):
            self._last = view, self._complete(view)
        return self._last[1]

    @torch.inference_mode()
    def _complete(self, view: View) -> Completion:
        config = self.model.config
        frame = self._with_depth(view) if isinstance(view, ColourFrame) else view
        range_m = min(furthest_m(view, self._settings), COARSEST_VOXEL_M * config.grid)
        points_m = frame.points_m(range_m, every=max(frame.camera.width // (4 * config.grid), 1))
        lattice, visible = cube_of(points_m, frame.pose, config)

        # Drawn on the CPU, so that a seed means the same on every device.
        generator = torch.Generator().manual_seed(self._settings.seed)
        shape = self._samples, config.latent_channels, *[config.latent_side] * 3
        noises = torch.randn(shape, generator=generator).to(self._device)
        field = torch.from_numpy(visible).to(self._device)
        total, votes = torch.zeros_like(field), torch.zeros_like(field)
        agreement = float(np.clip(AGREEMENT_M / lattice.cell_m, 0.9, TRUNCATION - 0.6))
        for distance in self._scenes(field, self._features(view), noises):
            total += distance
            votes += (agreement + 0.5 - distance).clamp_(0, 1)
        # One more sample might have disagreed, so a lone one is never certain.
        probability = calibrated(votes.div_(self._samples + 1).logit_(), self.model.calibration)
        trusted = None
        if config.in_view:  # past the view's edge its sheets fade out, and curl as they do
            local_m = lattice.moved(poses.invert(frame.pose)).centres_m()
            trusted = frame.camera.aside_m(local_m) < lattice.cell_m / 2
        return Completion(
            lattice,
            TRUNCATION * lattice.cell_m,
            total.mul_(lattice.cell_m / self._samples).cpu().numpy(),
            probability.cpu().numpy(),
            None if frame is view else depth_patches(frame, range_m),
            trusted,
        )

    def _scenes(self, field: Tensor, features: Tensor | None, noises: Tensor) -> Iterator[Tensor]:
        """Without an image, half are drawn in the mirror, where the model makes other errors."""
        plain, *others = noises.chunk(2 if features is None else 1)
        yield from self.model.complete(field, features, plain, self._steps)
        for mirrored in others:
            scenes = self.model.complete(field.flip(2), None, mirrored, self._steps)
            yield from (scene.flip(2) for scene in scenes)

    def _features(self, view: View) -> Tensor | None:
        if not self.moge:
            return None
        if not view.colour:
            raise UnusableView(
                "volfill needs a colour image with each depth image: name one with "
                "--colour-topic, or use --completer volfill-small."
            )
        return self.moge.features(view.colour.rgb)

    def _with_depth(self, view: ColourFrame) -> DepthFrame:
        if not self.moge:
            raise InputError(
                "Only --completer volfill, with MoGe-2, finds depth in a colour image."
            )
        depth_m, camera = self.moge.depth(view.colour.rgb, view.colour.camera)
        depth, unit = as_depth(depth_m, None, clear_no_return=False)
        return DepthFrame(
            stamp_s=view.stamp_s, pose=view.pose, depth=depth, metres_per_unit=unit, camera=camera
        )

    @torch.inference_mode()
    def expected_s(self) -> float:
        """For one view on a CPU, from the time that one block of the DiT takes."""
        config, dit = self.model.config, self.model.dit
        started_s = time.perf_counter()
        dit.blocks[0](dit.pos_emb[None], dit.pos_emb[None, :1], None)
        passes = self._samples * self._steps * (2.3 if config.guidance > 0 else 1.3) + OTHER_PASSES
        return (time.perf_counter() - started_s) * config.depth * passes


def load_model(name: str, weights: Path | None) -> tuple[VolFill, Moge | None]:
    """`weights` is a file of ours or, for volfill, a folder of the released files."""
    device, moge = best_device(), None
    if name == "volfill-small":
        model = load_weights(weights or shipped_weights(name))
    else:
        is_ours = weights is not None and weights.is_file()
        moge = Moge(weights.parent if weights and is_ours else weights, device)
        model = load_weights(weights) if weights and is_ours else load_released(weights)
    wanted = model.config.feature_channels
    if bool(moge) != bool(wanted):
        other = "volfill" if wanted else "volfill-small"
        raise InputError(f"{weights} holds weights for {other}: use --completer {other}.")
    if moge and (found := moge.encoder.output_projections[0].out_channels) != wanted:
        raise InputError(f"MoGe-2 gives {found} features, not {wanted}: use moge-2-vitl.")
    return model.to(device), moge


def load_volfill(settings: Settings) -> VolFillCompleter:
    model, moge = load_model(settings.completer, settings.weights)
    completer = VolFillCompleter(model, moge, settings)
    if moge and best_device().type == "cpu":
        logging.getLogger(__name__).warning(
            "Without a GPU, volfill will take about %.1f minutes for each view; fewer "
            "--sampling-steps, or --completer volfill-small, take less.",
            completer.expected_s() / 60,
        )
    return completer
