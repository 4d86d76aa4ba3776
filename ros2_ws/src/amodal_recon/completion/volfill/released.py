"""Reads the authors' released checkpoint, from a folder or from the hub."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import ValidationError

from amodal_recon.completion.volfill.config import TRUNCATION, Config
from amodal_recon.completion.volfill.model import VolFill, assemble
from amodal_recon.completion.weights import uncalibrated
from amodal_recon.errors import InputError
from amodal_recon.jit import Array
from amodal_recon.priors.checkpoints import download, read_checkpoint
from amodal_recon.yaml_files import read_yaml

REPOSITORY = "TuanNgo/VolFill"
FILES = ("inference.yaml", "latent_stats_16x.npy", "volfill_vae.pth", "volfill_dit.pth")
OUR_NAMES = {
    "vae_encoder_channels": "channels",
    "vae_sparse_dec_channels": "sparse_channels",
    "vae_latent_channels": "latent_channels",
    "vae_num_res_blocks": "blocks",
    "vae_num_res_blocks_middle": "middle_blocks",
    "vae_sparse_dec_num_res_blocks": "sparse_blocks",
    "vae_sparse_band_tau": "band",
    "vae_occ_threshold": "gate",
    "model_channels": "width",
    "num_heads": "heads",
    "num_blocks": "depth",
    "mlp_ratio": "mlp_ratio",
    "cond_channels": "token_channels",
    "val_steps": "steps",
    "val_cfg": "guidance",
}
FIXED = {
    "vae_type": "sparse_encoder",
    "vae_decoder_type": "sparse_gated",
    "vae_norm_type": "layer",
    "vae_sparse_dilate": 1,
    "truncation_voxels": TRUNCATION,
    "patch_size": 1,
    "vis_cond_mode": "add",
    "qk_rms_norm": True,
    "qk_rms_norm_cross": False,
    "share_mod": False,
}
OTHER_DECODERS = ("decoder.sparse_projs.", "decoder.occ_head_64.")


def load_released(folder: Path | None) -> VolFill:
    paths = [folder / name if folder else download(REPOSITORY, name) for name in FILES]
    if missing := [path.name for path in paths if not path.is_file()]:
        raise InputError(f"{folder} lacks {', '.join(missing)}: copy them from {REPOSITORY}.")
    source, vae, dit = paths[0].parent, read_checkpoint(paths[2]), read_checkpoint(paths[3])
    try:
        parts = {"vae": vae.get("vae", vae), **{k: dit[k] for k in ("dit", "conditioner_proj")}}
        state = {f"{part}.{name}": v for part in parts for name, v in parts[part].items()}
        settings = dict(dit.get("args") or {})
        for section in read_yaml(paths[0]).values():
            settings |= section if isinstance(section, dict) else {}
        sizes = {ours: settings[theirs] for theirs, ours in OUR_NAMES.items() if theirs in settings}
        sizes["grid"] = 4 * settings.get("vae_occ_resolution", 64)
        config = Config(**sizes, feature_channels=len(state["conditioner_proj.0.weight"]))
    except (KeyError, AttributeError, TypeError, ValueError, ValidationError):
        raise InputError(f"The files in {source} are not VolFill's: fetch {REPOSITORY}.") from None
    other = [name for name in parts["vae"] if name.startswith(OTHER_DECODERS)][:1]
    other += [
        f"{k}: {settings[k]}" for k, value in FIXED.items() if settings.get(k, value) != value
    ]
    if other:
        raise InputError(
            f"{source} holds a variant of VolFill that is not supported ({other[0]}): use the "
            f"checkpoint in {REPOSITORY}."
        )
    mean, std = (torch.from_numpy(a).view(-1, 1, 1, 1) for a in read_statistics(paths[1]))
    state |= {"latent_mean": mean, "latent_std": std.clamp(min=1e-6)}
    return assemble(config, {**state, "calibration": uncalibrated()}, source)


class _Inert:
    """Stands in for whatever a pickle asks to be called, and only keeps what it is given."""

    state: Any = ()

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Reader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        return _Inert


def _numbers(value: Any) -> Array:
    """From a number, a list, or what NumPy writes for a scalar or an array."""
    if isinstance(value, list | tuple):
        return np.concatenate([_numbers(item) for item in value])
    if not isinstance(value, _Inert):
        return np.array([value], np.float32)
    kind, data = (value.state[2], value.state[4]) if value.state else value.arguments
    size = {"f2": 2, "f4": 4, "f8": 8}[kind.arguments[0]]
    return np.frombuffer(data, f"{kind.state[1]}f{size}").astype(np.float32)


def read_statistics(path: Path) -> tuple[Array, Array]:
    """The latents' mean and spread. The file is a pickle, so nothing that it names is imported."""
    try:
        with path.open("rb") as file:
            np.lib.format.read_magic(file)
            np.lib.format.read_array_header_1_0(file)
            (statistics,) = _Reader(file).load().state[4]
        return _numbers(statistics["mean"]), _numbers(statistics["std"])
    except (pickle.UnpicklingError, EOFError, LookupError, AttributeError, TypeError, ValueError):
        raise InputError(f"{path} is cut short or holds no statistics: fetch it again.") from None
