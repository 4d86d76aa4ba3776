"""Installs from a copy of the checkout, and docs that must match the code."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from amodal_recon.live.settings import PARAMETERS
from waiting import until

ROOT = Path(__file__).resolve().parents[1]
WHERE = "from amodal_recon.completion.shipped import *; print(shipped_weights('volfill-small'))"


def copy_source(tmp_path):
    ignored = shutil.ignore_patterns(
        ".*", "out", "build", "install", "log", "*.egg-info", "__pycache__"
    )
    return shutil.copytree(ROOT, tmp_path / "src/amodal_recon", ignore=ignored)


def call(*words, cwd, **environment):
    options = {"cwd": cwd, "env": {**os.environ, **environment}, "check": True, "text": True}
    return subprocess.run(
        [sys.executable, *map(str, words)], stdout=subprocess.PIPE, **options
    ).stdout


def check_install(prefix, executable):
    path = str(next(prefix.glob("lib/python*/site-packages")))
    assert Path(call("-c", WHERE, cwd=prefix, PYTHONPATH=path).strip()).is_relative_to(prefix)
    assert "replay" in call(prefix / executable, "--help", cwd=prefix, PYTHONPATH=path)
    assert (prefix / "share/ament_index/resource_index/packages/amodal_recon").exists()


def test_pip_install(tmp_path):
    source = copy_source(tmp_path)
    options = ["--quiet", "--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed"]
    call("-m", "pip", "install", *options, "--prefix", tmp_path / "prefix", source, cwd=tmp_path)
    check_install(tmp_path / "prefix", "bin/amodal-recon")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    workspace = tmp_path_factory.mktemp("workspace")
    copy_source(workspace)
    call("-m", "colcon", "build", cwd=workspace)
    return workspace / "install/amodal_recon"


def test_colcon_build(built):
    check_install(built, "lib/amodal_recon/amodal-recon")
    for file in [*(ROOT / "launch").glob("*.py"), *(ROOT / "config").rglob("*.*")]:
        assert (built / "share/amodal_recon" / file.relative_to(ROOT)).is_file()


def test_the_executables_that_colcon_built_start(built, rig, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(next(built.glob("lib/python*/site-packages"))))
    folder = built / "lib/amodal_recon"
    processes = {node: rig.start(node, executable=folder / node, wait=False) for node in PARAMETERS}
    # This copy compiles anew. Only the completer is waited for, since it has weights to find.
    for node, process in sorted(processes.items(), key=lambda item: item[0] == "completer"):
        until(lambda node=node: rig.said(node), 90)
        if node == "completer":
            rig.wait_for(process, node)
        assert process.stop() == 0
