"""VolFill with the synthetic weights of its golden vectors."""

import zlib

import numpy as np
import torch

from amodal_recon.completion.volfill.config import Config
from amodal_recon.completion.volfill.model import VolFill

REDUCED = Config(
    grid=64,
    channels=(8, 12, 20, 32, 48),
    sparse_channels=8,
    width=96,
    heads=4,
    depth=3,
    feature_channels=56,
    token_channels=40,
)
TRUE_VALUES = ("pos_emb", "image_mean", "image_std", "latent_mean", "latent_std", "calibration")


def synthetic(name, shape):
    values = 2 * np.random.default_rng(zlib.crc32(name.encode())).random(shape) - 1
    last = name.rpartition(".")[2]
    if name.startswith("input."):
        values = values * 3**0.5
    elif last == "bias":
        values = 0.1 * values
    elif last == "gamma" or (last == "weight" and len(shape) == 1):
        values = 1 + 0.2 * values
    elif last == "weight":
        values = values * np.sqrt(3 / np.prod(shape[1:]))
    return torch.from_numpy(values.astype(np.float32))


def filled(module, prefix=""):
    for name, value in module.state_dict().items():
        if not name.endswith(TRUE_VALUES):
            value.copy_(synthetic(prefix + name, value.shape))
    return module.eval().requires_grad_(False)


def volfill(config=REDUCED, gate_bias=0.0):
    model = filled(VolFill(config))
    model.vae.decoder.occ_head[2].bias[:] = float(gate_bias)
    return model
