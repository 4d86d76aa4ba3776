"""Installs into new environments outside the checkout. `make test-install` runs this."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import cv2
import numpy as np
import pytest

import messages
import robots
from filming import walk

ROOT = Path(__file__).resolve().parents[2]
UV = ROOT / ".uv/bin/uv"
# uv downloads a Python that it does not find.
PYENV = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
PATH = os.pathsep.join([*map(str, PYENV.glob("versions/*/bin")), os.environ["PATH"]])
# Makes its first two arguments read-only, for a command that has no network.
SHUT_IN = """for folder in "$1" "$2"; do mount --bind -o ro "$folder" "$folder" || exit; done
shift 2 && exec "$@\""""


def uv(*words):
    subprocess.run([UV, "--quiet", *words], check=True, env={**os.environ, "PATH": PATH})


class Install:
    def __init__(self, folder, python, *wanted):
        self.folder, self.venv, self.home = folder, folder / "venv", folder / "home"
        self.home.mkdir()
        uv("venv", "--python", python, self.venv)
        uv("pip", "install", "--python", self.venv, *wanted)

    def run(self, words, is_shut_in=False):
        name, *rest = words.split()
        jail = "unshare", "--map-root-user", "--mount", "--net", "sh", "-c", SHUT_IN, "sh"
        words = [*((*jail, self.venv, self.home) if is_shut_in else ()), self.venv / "bin" / name]
        options = {"cwd": self.folder, "env": {"HOME": str(self.home), "PATH": os.defpath}}
        return subprocess.run([*words, *rest], capture_output=True, text=True, **options)

    def maps(self, words, is_shut_in=False):
        done = self.run(f"amodal-recon {words} -o out", is_shut_in)
        assert done.returncode == 0, done.stderr
        report = json.loads((self.folder / "out/report.json").read_text())
        assert report["cells"]["occupied"] > 100 and report["surface_m2"]["predicted"] > 1
        return report, done.stderr


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    uv("build", "--out-dir", folder, ROOT)
    return {"wheel": next(folder.glob("*.whl")), "git": f"git+{ROOT.as_uri()}"}


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize(("python", "numpy"), [("3.10", "1.26.*"), ("3.12", "2.*")])
def test_demo_and_replay(tmp_path, sources, source, python, numpy):
    install = Install(tmp_path, python, sources[source], f"numpy=={numpy}")
    messages.write_bag(tmp_path / "bag", robots.mounts() + robots.motion() + robots.camera())
    messages.write_bag(tmp_path / "unposed", robots.lidar(base=lambda _: np.eye(4)))
    assert not install.maps("demo")[1] and not install.maps("replay bag")[1]
    report, _ = install.maps("replay unposed")
    assert "kiss-icp" in report["poses"] and report["surface_m2"]["fitted"] > 1


def test_read_only_offline_and_without_extras(tmp_path, sources):
    install = Install(tmp_path, "3.12", sources["wheel"])
    uv("pip", "uninstall", "--python", install.venv, "pycolmap", "kiss-icp")  # as on some platforms
    messages.write_bag(tmp_path / "unposed", robots.lidar(base=lambda _: np.eye(4)))
    (tmp_path / "photos").mkdir()
    for number, (frame, _) in enumerate(walk(3)[1]):
        cv2.imwrite(str(tmp_path / f"photos/{number}.png"), frame.colour.rgb)
    assert "set NUMBA_CACHE_DIR" in install.maps("demo", is_shut_in=True)[1]
    install.maps("replay unposed")
    assert not install.maps("replay unposed", is_shut_in=True)[1]  # from the cache, as in an image
    shutil.rmtree(tmp_path / "out")
    for words, advice in {
        "amodal-recon complete photos/0.png -o out": "pip install git+",
        "amodal-recon scene photos -o out": "pip install pycolmap",
        "amodal-recon scene photos --priors learned -o out": "pip install",
        "mapper": "source your ROS set-up",
    }.items():
        done = install.run(words, is_shut_in=True)
        assert done.returncode == 1 and advice in done.stderr and "Traceback" not in done.stderr
