import numpy as np
import pytest
import torch
from scipy.ndimage import distance_transform_edt
from torch.nn import functional

import golden
from amodal_recon.completion.volfill import flow
from amodal_recon.completion.volfill.sparse import Sites, SparseConvolution
from amodal_recon.completion.volfill.visible import levelled, squared_distances
from amodal_recon.geometry import poses

CUDA = pytest.param(
    "cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
)


@pytest.mark.parametrize("device", ["cpu", CUDA])
def test_sparse_convolution_and_its_gradients_match_a_masked_dense_one(device):
    torch.manual_seed(0)
    torch.backends.cudnn.allow_tf32 = False
    mask, layer = torch.rand(2, 12, 12, 12, device=device) < 0.4, SparseConvolution(16).to(device)
    sites = Sites.of(mask)
    features, slope = (torch.randn(int(mask.sum()), 16, device=device) for _ in range(2))
    features.requires_grad_()
    weight, bias = layer.conv["weight"], layer.conv["bias"]
    dense = functional.conv3d(sites.dense(features, 0), weight.movedim(-1, 1), bias, padding=1)
    results = [
        (out, *torch.autograd.grad((out * slope).sum(), (features, weight, bias)))
        for out in (layer(features, sites), dense.movedim(1, -1)[mask])
    ]
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)


def test_squared_distances_are_exact(rng):
    points = rng.uniform(-0.1, 1.1, (60, 3)).astype("f4")
    found = squared_distances(points, np.zeros(3, "f4"), np.ones(3, "f4"), 20)
    assert 20 < np.sum(found == 0) < 60
    assert np.array_equal(found, np.rint(distance_transform_edt(found) ** 2).clip(0, 9))


def test_a_levelled_camera_keeps_its_heading(rng):
    for pitch in (*rng.uniform(-1.2, 1.2, 5), np.pi / 2):
        body = poses.from_angles((1, 2, 3), 0.7, pitch)
        expected = poses.from_angles((1, 2, 3), 0.7) @ poses.BODY_FROM_OPTICAL
        np.testing.assert_allclose(levelled(body @ poses.BODY_FROM_OPTICAL), expected, atol=1e-9)


def test_the_null_branch_equals_attending_to_zero_tokens():
    dit, latent, t = golden.volfill().dit, torch.randn(2, 16, 4, 4, 4), torch.rand(2)
    attended = dit(latent, 0 * latent, t, dit.remember(torch.zeros(1, 7, 40)))
    torch.testing.assert_close(dit(latent, 0 * latent, t, None), attended)


def test_the_velocity_that_training_rewards_leads_the_sampler_to_the_data():
    data = torch.randn(4, 2, 3, 3, 3)

    def ideal(noisy, visible, t, memory):
        return (noisy - data) / t.view(-1, 1, 1, 1, 1)

    assert flow.loss(ideal, data, data, None) < 1e-6
    *_, sample = flow.sample(ideal, torch.randn_like(data), data, None, 3, 0)
    torch.testing.assert_close(sample, data)
