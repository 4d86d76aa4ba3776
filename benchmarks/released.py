"""VolFill at its released size, with synthetic weights: its golden vectors, time and memory."""

import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt

import golden
from amodal_recon.accelerator import best_device
from amodal_recon.completion.volfill.config import Config
from amodal_recon.completion.volfill.visible import VALUES, visible_field
from checkpoints import write_moge, write_volfill
from processes import command
from speed import race, read, versus


def visible(data: Path) -> dict:
    """From a 640 x 480 view."""
    points_m = read(data / "rgbd_redkitchen")[50].points_m(5).astype(np.float32)
    empty = visible_field(points_m, 256)[1] > -1
    times = race(
        lambda: visible_field(points_m, 256), lambda: distance_transform_edt(empty), rounds=2
    )
    return versus(*times)


def whole_command(data: Path) -> dict:
    """`complete` from a colour image, in one step, with random weights of the released sizes."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, image = Path(scratch), min((data / "rgbd_redkitchen/rgb").iterdir())
        write_volfill(folder, golden.volfill(Config(), -1.27), {"model": {"num_blocks": 12}})
        write_moge(folder, large=True)
        return command(
            "complete", image, "-o", "OUT", "--weights", folder, "--sampling-steps", "1", runs=1
        )


def _timed(work):
    if torch.cuda.is_available():
        work()  # loads the kernels
        torch.cuda.synchronize()
    started_s = time.perf_counter()
    result = work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return result, time.perf_counter() - started_s


@torch.inference_mode()
def measure(shared: Path) -> dict:
    """On a GPU, whole scenes are timed too; on a CPU, one guided step stands for all fifty."""
    torch.backends.cudnn.allow_tf32, device = False, best_device()
    expected, folder = np.load(shared / "volfill/released_size.npz"), shared / "volfill"
    model = golden.volfill(Config(), expected["gate_bias"]).to(device)
    field = torch.from_numpy(VALUES[np.load(folder / "preprocess.npz")["d2_256"]]).to(device)
    latent, x, seen = (
        golden.synthetic(f"input.{name}", (1, 16, 16, 16, 16)).to(device)
        for name in ("latent", "x", "vis")
    )
    tokens, t = golden.synthetic("input.tokens", (1, 999, 768)).to(device), x.new_tensor([0.625])
    dit, seconds = model.dit, {}
    (mean, _), seconds["encoder"] = _timed(lambda: model.vae.encoder(field[None]))
    (decoded, logits), seconds["decoder"] = _timed(lambda: model.vae.decoder(latent))
    memory, remember_s = _timed(lambda: dit.remember(tokens))
    velocity, guided_s = _timed(lambda: dit(x, seen, t, memory))
    null_s = _timed(lambda: dit(x, 0 * seen, t, None))[1]
    seconds["a step"], seconds["a step without shortcuts"] = (
        guided_s + null_s,
        2 * (guided_s + remember_s),
    )
    gate = np.kron(expected["decode_gate"], np.ones((4, 4, 4), bool))
    found = {
        "encode_mean": mean.cpu(),
        "decode_logits": logits[0, ::3, ::3, ::3].cpu(),
        "decode_gate": logits[0].cpu() > 0,
        "decode_values": decoded[0].cpu().numpy()[gate][::7],
        "dit_velocity": velocity.cpu(),
    }
    errors = {k: np.abs(np.asarray(v, float) - expected[k]).max() for k, v in found.items()}
    if device.type == "cuda":
        torch.backends.cudnn.allow_tf32, features = True, x.new_ones(999, 1024)
        seconds["a scene"] = _timed(lambda: next(model.complete(field, features, x, 50)))[1]
        seconds["a scene, plain eager"] = _timed(lambda: _plain(model, field, tokens, x))[1]
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    return {"greatest errors": errors, "seconds": seconds, "peak GB": peak_gb}


def _plain(model, field, tokens, state):
    """As the authors run it: both branches in full at every step."""
    seen = model.encode(field[None])
    with torch.autocast("cuda", torch.float16):
        for step in range(50):
            t = state.new_tensor([1 - step / 50])
            guided, null = (
                model.dit(state, k * seen, t, model.dit.remember(k * tokens)) for k in (1, 0)
            )
            state = state - (4 * guided - 3 * null) / 50
    return model.decode(state.float())
