import subprocess
import sys

import numpy as np
import pytest
from plyfile import PlyData, PlyElement
from scipy.special import expit, logit

from amodal_recon.api import InputError, Settings, load_completer, train
from amodal_recon.completion.calibration import platt_scaling
from amodal_recon.completion.shipped import shipped_weights
from amodal_recon.completion.training import simulated
from amodal_recon.files import read_arrays
from checkpoints import write_moge, write_volfill
from worlds import room


def trained(model, folder, steps, **options):
    """The weights, and each stage's losses by step."""
    losses = {}

    def note(stage, step, total, loss):
        losses.setdefault(stage, {})[step] = loss

    return train(model, folder, steps, on_step=note, **options), losses


@pytest.fixture
def rooms(tmp_path):
    triangles = room().box((1, 2), (0, 1), (0, 0.8)).triangles
    vertices = np.rec.fromarrays(triangles.reshape(-1, 3).T, names="x,y,z")
    faces = np.zeros(len(triangles), [("vertex_indices", "i4", 3)])
    faces["vertex_indices"] = np.arange(len(vertices)).reshape(-1, 3)
    (folder := tmp_path / "rooms").mkdir()
    parts = PlyElement.describe(vertices, "vertex"), PlyElement.describe(faces, "face")
    PlyData(parts).write(folder / "room.ply")
    return folder


def test_compact_learns_and_resumes(tmp_path):
    first = trained("compact", tmp_path, 2)[1]["compact"]
    weights, later = trained("compact", tmp_path, 12)
    assert [*first, *later["compact"]] == list(range(1, 13))
    assert later["compact"][12] < 0.95 * first[1]
    assert load_completer(Settings(weights=weights))


def test_volfill_learns_in_two_stages_from_given_rooms_and_resumes(tmp_path, rooms):
    first = trained("volfill-small", tmp_path, 1, vae_steps=16, rooms=rooms)[1]
    assert list(first["vae"]) == list(range(1, 17)) and first["vae"][16] < 0.9 * first["vae"][1]
    weights, later = trained("volfill-small", tmp_path, 3, rooms=rooms)
    assert {stage: list(steps) for stage, steps in later.items()} == {"dit": [2, 3]}
    model = load_completer(Settings(completer="volfill-small", weights=weights)).model
    assert model.dit.out_layer.weight.any() and not model.latent_std.eq(1).any()
    with pytest.raises(InputError, match="trained on the VAE as it is"):
        train("volfill-small", tmp_path, 4, vae_steps=20)


def test_weights_without_their_checkpoint_are_not_overwritten(tmp_path):
    (tmp_path / "compact.safetensors").write_text("precious")
    with pytest.raises(InputError, match="has no checkpoint"):
        train("compact", tmp_path, 1)


def test_rooms_that_give_no_examples_are_an_error():
    with pytest.raises(InputError, match="must be in metres"):
        next(simulated(lambda seed: [], [0], 0))


def test_training_can_begin_from_shipped_weights(tmp_path):
    losses = trained("volfill-small", tmp_path, 2, weights=shipped_weights("volfill-small"))[1]
    assert list(losses) == ["dit"] and losses["dit"][1] < 1  # an untrained DiT's is about 2


def test_volfill_trains_with_image_tokens(tmp_path, rooms, with_moge):
    before = write_volfill(tmp_path).conditioner_proj[1].weight
    write_moge(tmp_path)
    weights = train("volfill", tmp_path, 1, rooms=rooms, weights=tmp_path)
    after = load_completer(Settings(completer="volfill", weights=weights)).model.conditioner_proj
    assert not after[1].weight.half().cpu().equal(before.half())


@pytest.mark.parametrize(
    ("words", "port"), [("compact", 29617), ("volfill-small --vae-steps 2", 29618)]
)
def test_training_under_torchrun(tmp_path, words, port):
    launch = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {port}"
    )
    command = [sys.executable, *launch.split(), "-m", "amodal_recon.cli", "train", *words.split()]
    subprocess.run([*command, "--steps", "2", "-o", tmp_path], check=True, timeout=240)
    checkpoints = list(tmp_path.glob("*.checkpoint"))
    assert len(checkpoints) == (1 if words == "compact" else 2)
    for checkpoint in checkpoints:
        facts = read_arrays(checkpoint, "checkpoint", 1)[1]
        assert (facts["workers"], facts["steps"]) == (2, 2)
    assert load_completer(
        Settings(completer=words.split()[0], weights=next(tmp_path.glob("*.safetensors")))
    )


def test_simulators_in_other_processes_give_the_same_stream():
    streams = [simulated(list, [7], simulators) for simulators in (0, 1)]
    assert [[next(stream) for _ in range(6)] for stream in streams] == [[7, 0, 7, 1, 7, 2]] * 2


def test_calibration_undoes_overconfidence(rng):
    honest = rng.uniform(0.05, 0.95, 20_000)
    rows = np.c_[expit(2 * logit(honest) + 1), rng.random(len(honest)) < honest]
    assert platt_scaling(rows).tolist() == pytest.approx([0.5, -0.5], abs=0.05)
