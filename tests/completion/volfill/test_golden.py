import json

import numpy as np
import pytest
import torch

import golden
from amodal_recon.completion.volfill import flow, visible
from amodal_recon.completion.volfill.config import Config
from amodal_recon.completion.volfill.model import VolFill
from amodal_recon.completion.volfill.vae import active_voxels
from amodal_recon.priors import moge
from checkpoints import ENCODER


@pytest.fixture(scope="module")
def vectors(data):
    def load(name):
        arrays = np.load(data.parent / "volfill" / f"{name}.npz")
        return {key: torch.from_numpy(array) for key, array in arrays.items()}

    return load


@pytest.fixture(scope="module")
def encoder(with_moge):
    from moge.model.modules import DINOv2Encoder

    return golden.filled(DINOv2Encoder(**ENCODER), "moge.encoder.")


def close(found, expected, tolerance):
    np.testing.assert_allclose(
        np.asarray(found).reshape(expected.shape), expected.numpy(), 0, tolerance
    )


def seen_points(vectors):
    given = vectors("preprocess")
    points = given["points"][given["mask"]]
    return points[points.isfinite().all(dim=1)].numpy()


def test_the_released_size_has_the_released_tensors(data):
    listed = json.loads((data.parent / "volfill/tensors.json").read_text())
    with torch.device("meta"):
        model = VolFill(Config())
    for part in ("vae", "dit", "conditioner_proj"):
        shapes = {k: list(v.shape) for k, v in getattr(model, part).state_dict().items()}
        assert shapes == {name: facts["shape"] for name, facts in listed[part]["tensors"].items()}


def test_preprocess(vectors):
    given, points = vectors("preprocess"), seen_points(vectors)
    low, extent = visible.bounds(points)
    close(low, given["bbox_min"], 1e-5)
    close(extent, given["extent"], 1e-5)
    for grid in (64, 256):
        assert np.array_equal(
            visible.squared_distances(points, low, extent, grid), given[f"d2_{grid}"]
        )
    shapes = [list(moge.feature_shape(*shape)) for shape in given["image_hw"].tolist()]
    assert shapes == given["resized_hw"].tolist()


def test_encoder(vectors):
    given = vectors("vae_encode")
    fields = torch.from_numpy(visible.VALUES[given["d2"]])
    assert active_voxels(fields, 0.5).sum(dim=(1, 2, 3)).equal(given["active_count"])
    for found, name in zip(golden.volfill().vae.encoder(fields), ("mean", "logvar"), strict=True):
        close(found, given[name], 2e-5)


def test_decoder(vectors):
    given = vectors("vae_decode")
    field, logits = golden.volfill(gate_bias=given["gate_bias"]).vae.decoder(given["latent"])
    close(logits, given["logits"], 2e-5)
    close(field, given["field"], 2e-4)
    fallback = golden.volfill(gate_bias=-20).vae.decoder(given["latent"])[0]
    close(fallback, given["field_fallback"], 2e-4)


def test_conditioner(vectors, encoder):
    given, inputs = vectors("conditioner"), []
    with encoder.register_forward_pre_hook(lambda _, arguments: inputs.append(arguments[0])):
        features = moge.encode(encoder, given["image"].numpy(), 75)
    assert (255 * inputs[0][0]).round().permute(1, 2, 0).equal(given["resized"].float())
    image = (inputs[0] - encoder.image_mean) / encoder.image_std
    taps = encoder.backbone.get_intermediate_layers(image, encoder.intermediate_layers)
    close(torch.stack(taps), given["taps"], 1e-4)
    close(features, given["features"], 1e-4)
    close(golden.volfill().conditioner_proj(features), given["tokens"], 1e-4)
    wide = golden.REDUCED.model_copy(update={"feature_channels": 1024, "token_channels": 768})
    close(golden.volfill(wide).conditioner_proj(given["features_full"]), given["tokens_full"], 1e-4)


def test_dit(vectors):
    given, dit = vectors("dit"), golden.volfill().dit
    close(dit.pos_emb, given["pos_emb"], 5e-5)
    velocity = dit(given["x"], given["vis"], given["t"], dit.remember(given["tokens"]))
    close(velocity, given["velocity"], 5e-5)


def test_sampler(vectors):
    given, dit = vectors("sampler"), golden.volfill().dit
    inputs = dit, given["noise"], given["vis"], given["tokens"], 4
    close(torch.stack([*flow.sample(*inputs, 3)]), given["states"], 1e-4)
    close([*flow.sample(*inputs, 0)][-1], given["final_unguided"], 1e-4)


def test_pipeline(vectors, encoder):
    given, calls = vectors("pipeline"), []
    model = golden.volfill(gate_bias=given["gate_bias"])
    for name in ("latent_mean", "latent_std"):
        getattr(model, name).view(-1)[:] = given[name]
    lattice, field = visible.visible_field(seen_points(vectors), 64)
    features = moge.encode(encoder, vectors("conditioner")["image"].numpy(), 75)
    model.vae.decoder.register_forward_hook(lambda _, inputs, out: calls.extend([*inputs, out[1]]))
    (distance,) = model.complete(torch.from_numpy(field), features, given["noise"], 5)
    close(calls[0], given["latent"], 1e-4)
    close(calls[1], given["logits"], 1e-4)
    close(distance, given["distance"], 5e-4)
    close(lattice.centres_m()[given["distance"].numpy() <= 0.8], given["surface_points"], 1e-5)
