import hashlib
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
import torch

from amodal_recon.completion.volfill.released import load_released, read_statistics
from amodal_recon.errors import InputError
from checkpoints import write_volfill


class Bomb:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_a_folder_loads_as_it_was_saved(tmp_path):
    saved, loaded = write_volfill(tmp_path), load_released(tmp_path)
    assert loaded.config == saved.config.model_copy(update={"steps": 3})
    for part in ("vae", "dit", "conditioner_proj"):
        torch.testing.assert_close(*(getattr(m, part).state_dict() for m in (loaded, saved)))
    assert loaded.latent_mean.flatten()[[0, -1]].tolist() == [-1, 1]
    assert loaded.latent_std.flatten()[:2].tolist() == pytest.approx([1e-6, 1.5])


@pytest.mark.parametrize("kind", [list, np.float32, np.float64, lambda v: list(np.float32(v))])
def test_statistics_are_read_from_any_container(tmp_path, kind):
    np.save(tmp_path / "s.npy", np.array({"mean": kind([0.5, -2]), "std": kind([1, 4.0]), "n": 9}))
    assert np.array_equal(read_statistics(tmp_path / "s.npy"), [[0.5, -2], [1, 4]])


def test_no_code_runs_from_a_checkpoint(tmp_path):
    write_volfill(tmp_path)
    np.save(tmp_path / "latent_stats_16x.npy", np.array({"mean": Bomb(tmp_path / "ran")}))
    with pytest.raises(InputError, match="holds no statistics"):
        load_released(tmp_path)
    torch.save({"vae": Bomb(tmp_path / "ran")}, tmp_path / "volfill_vae.pth")
    with pytest.raises(InputError, match="more than tensors"):
        load_released(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_missing_cut_and_mismatched_files_are_named(tmp_path):
    (good := tmp_path / "good").mkdir()
    model, text = write_volfill(good), (good / "inference.yaml").read_text()
    two_stage = {**model.vae.state_dict(), "decoder.occ_head_64.0.weight": torch.ones(1)}
    for i, (name, spoil, words) in enumerate([
        ("volfill_dit.pth", os.remove, r"lacks volfill_dit\.pth"),
        ("volfill_dit.pth", lambda path: os.truncate(path, 9000), r"dit\.pth .* cut short"),
        ("latent_stats_16x.npy", lambda path: os.truncate(path, 200), "cut short"),
        ("volfill_dit.pth", lambda path: torch.save({}, path), "not VolFill's"),
        ("volfill_vae.pth", lambda path: torch.save(two_stage, path), "variant.*occ_head_64"),
        ("inference.yaml", lambda path: path.write_text(text.replace("96", "72")), r"needs \[432"),
        ("inference.yaml", lambda path: path.write_text(text.replace("se_enc", "")), "variant"),
    ]):  # fmt: skip
        spoil(shutil.copytree(good, tmp_path / str(i)) / name)
        with pytest.raises(InputError, match=words):
            load_released(tmp_path / str(i))


def test_the_checkpoint_comes_from_a_hub(tmp_path):
    write_volfill(tmp_path)

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            name = self.path.removeprefix("/TuanNgo/VolFill/resolve/main/")
            found = name != self.path
            self.body = (tmp_path / name).read_bytes() if found else b""
            self.send_response(200 if found else 403)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", f'"{hashlib.sha256(self.body).hexdigest()}"')
            self.send_header("Content-Length", str(len(self.body)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(self.body)

    program = """
from amodal_recon.completion.volfill.released import download, load_released
print(load_released(None).config.width)
download("Ruicheng/moge-2-vitl", "model.pt")
"""
    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        place = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": tmp_path / "hf"}
        run = subprocess.run(
            [sys.executable, "-c", program], env=place, capture_output=True, text=True
        )
        hub.shutdown()
    assert run.stdout == "96\n", run.stderr
    assert "Cannot get model.pt of Ruicheng/moge-2-vitl" in run.stderr and "--weights" in run.stderr
