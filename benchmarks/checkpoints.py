"""Models with random weights, stored as VolFill's and MoGe-2's authors store theirs."""

import numpy as np
import torch
import yaml

import golden

ENCODER = {"backbone": "dinov2_vits14", "intermediate_layers": [2, 5, 8, 11], "dim_out": 56}
LARGE_ENCODER = {
    "backbone": "dinov2_vitl14",
    "intermediate_layers": [5, 11, 17, 23],
    "dim_out": 1024,
}
SETTINGS = {
    "data": {"truncation_voxels": 3},
    "vae": {
        "vae_type": "sparse_encoder",
        "vae_encoder_channels": [8, 12, 20, 32, 48],
        "vae_sparse_dec_channels": 8,
        "vae_occ_resolution": 16,
    },
    "model": {"model_channels": 96, "num_heads": 4, "num_blocks": 3, "cond_channels": 40},
    "sampler": {"val_steps": 3, "val_cfg": 3.0},
}


def write_volfill(folder, model=None, settings=SETTINGS):
    model = model or golden.volfill(gate_bias=-0.8)
    torch.save({"vae": model.vae.state_dict()}, folder / "volfill_vae.pth")
    parts = {name: getattr(model, name).state_dict() for name in ("dit", "conditioner_proj")}
    torch.save({**parts, "args": {"num_blocks": 99, "lr": 1e-4}}, folder / "volfill_dit.pth")
    statistics = {"mean": np.linspace(-1, 1, 16, dtype="f4"), "std": [0.0] + [1.5] * 15}
    np.save(folder / "latent_stats_16x.npy", np.array(statistics))
    (folder / "inference.yaml").write_text(yaml.safe_dump(settings))
    return model


def write_moge(folder, large=False):
    """It sees a surface in every pixel. If not large, it has a ViT-S, and tiny heads."""
    from moge.model.v2 import MoGeModel

    encoder = LARGE_ENCODER if large else ENCODER
    widths = [1024, 256, 128, 64, 32] if large else [32] * 5

    def stack(inputs, outputs, blocks):
        return {
            "dim_in": inputs,
            "dim_res_blocks": widths,
            "dim_out": outputs,
            "resamplers": ["conv_transpose"] * 3 + ["bilinear"],
            "num_res_blocks": [0, *[blocks * large] * 3, 0],
            "res_block_in_norm": "none",
            "res_block_hidden_norm": "none",
        }

    config = {
        "encoder": encoder,
        "neck": stack([encoder["dim_out"] + 2, 2, 2, 2, 2], None, 2),
        "points_head": stack(widths, [None] * 4 + [3], 1),
        "mask_head": stack(widths, [None] * 4 + [1], 1),
        "scale_head": {"dims": [1024 if large else 384, 1]},
        "remap_output": "exp",
        "num_tokens_range": [1200, 3600] if large else [20, 30],
    }
    torch.manual_seed(0)
    state = MoGeModel(**config).state_dict()
    if not large:  # each pixel's own coordinates pass through, and give a depth of exp(v / 2)
        for name in state:
            state[name] *= not name.startswith(("neck", "points_head"))
        for name in ("neck.input_blocks", "points_head.input_blocks", "points_head.output_blocks"):
            state[f"{name}.4.weight"][:2, :2, 0, 0] = torch.eye(2)
        state["points_head.output_blocks.4.weight"][2, 1] = 0.5
    state["mask_head.output_blocks.4.bias"] += 9
    state["scale_head.0.weight"] *= 0
    for name in ("moge-2-vitl", "moge-2-vitl-normal"):
        (folder / name).mkdir()
    torch.save({"model_config": config, "model": state}, folder / "moge-2-vitl/model.pt")
    (folder / "moge-2-vitl-normal/model.pt").hardlink_to(folder / "moge-2-vitl/model.pt")
