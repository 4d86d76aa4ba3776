"""VolFill from end to end, and our own file of its weights."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from amodal_recon.completion.volfill import flow
from amodal_recon.completion.volfill.config import TRUNCATION, Config
from amodal_recon.completion.volfill.dit import Dit
from amodal_recon.completion.volfill.vae import Vae
from amodal_recon.completion.weights import adopt, halved, uncalibrated
from amodal_recon.errors import InputError
from amodal_recon.files import read_arrays, write_arrays

FORMAT, VERSION = "volfill weights", 1


class VolFill(nn.Module):
    latent_mean: Tensor
    latent_std: Tensor
    calibration: Tensor  # slope and offset that turn the samples' vote into honest log-odds

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config, self.vae, self.dit = config, Vae(config), Dit(config)
        if features := config.feature_channels:
            layers = nn.LayerNorm(features), nn.Linear(features, config.token_channels)
            self.conditioner_proj = nn.Sequential(*layers)
        self.register_buffer("latent_mean", torch.zeros(config.latent_channels, 1, 1, 1))
        self.register_buffer("latent_std", torch.ones(config.latent_channels, 1, 1, 1))
        self.register_buffer("calibration", uncalibrated())

    def encode(self, fields: Tensor) -> Tensor:
        """Normalised latents."""
        return (self.vae.encoder(fields)[0] - self.latent_mean) / self.latent_std

    def decode(self, latents: Tensor) -> Tensor:
        """Distances in voxels, (batch, z, y, x)."""
        fields = self.vae.decoder(latents * self.latent_std + self.latent_mean)[0]
        return fields.add_(1).mul_(TRUNCATION / 2).clamp_(0, TRUNCATION)

    def complete(
        self, visible: Tensor, features: Tensor | None, noises: Tensor, steps: int
    ) -> Iterator[Tensor]:
        """The distances of one whole scene for each noise, given a visible field (z, y, x) and
        MoGe-2's features (count, channels)."""
        seen = self.encode(visible[None])
        tokens = None if features is None else self.conditioner_proj(features[None])
        for noise in noises.split(max(4096 // self.config.latent_side**3, 1)):
            with torch.autocast("cuda", torch.float16, enabled=noise.is_cuda):
                *_, latents = flow.sample(
                    self.dit, noise, seen, tokens, steps, self.config.guidance
                )
            yield from self.decode(latents)


def assemble(config: Config, state: dict[str, Tensor], source: Path) -> VolFill:
    try:
        # A large model is built without values. For a small one, that is the slower way.
        with torch.device("meta" if config.width > 256 else "cpu"):
            model = VolFill(config)
    except (RuntimeError, IndexError):
        raise InputError(f"{source} describes a VolFill that cannot be built.") from None
    adopt(model, state, source)
    return model


def save_weights(model: VolFill, path: Path, facts: dict[str, Any]) -> None:
    facts = {**facts, "config": model.config.model_dump()}
    write_arrays(path, FORMAT, VERSION, halved(model), facts)


def load_weights(path: Path) -> VolFill:
    arrays, facts = read_arrays(path, FORMAT, VERSION)
    try:
        config = Config.model_validate(facts.get("config"))
    except ValidationError:
        raise InputError(f"{path} does not say the model's sizes: train it again.") from None
    return assemble(config, {name: torch.tensor(array) for name, array in arrays.items()}, path)
