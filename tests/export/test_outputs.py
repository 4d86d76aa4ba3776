import json

import cv2
import numpy as np
import pytest
import yaml
from plyfile import PlyData

from amodal_recon.api import Mapper, demo, load_volume
from amodal_recon.export.ply import write_mesh
from amodal_recon.export.preview import PREDICTED
from amodal_recon.geometry.meshes import Mesh


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    demo(folder)
    return folder


def load_as_nav2_does(path):
    description = yaml.safe_load(path.read_text())
    pixels = cv2.imread(str(path.parent / description["image"]), cv2.IMREAD_UNCHANGED)[::-1]
    if description["mode"] == "raw":
        return description, np.where(pixels <= 100, pixels.astype(int), -1)
    dark = 1 - pixels / 255
    cases = [dark > description["occupied_thresh"], dark < description["free_thresh"]]
    return description, np.select(cases, [100, 0], -1)


@pytest.mark.parametrize("name", ["map", "completed_map", "risk"])
def test_grids_load_as_they_were_made(folder, name):
    grids = Mapper(volume=load_volume(folder)).grids()
    description, values = load_as_nav2_does(folder / f"{name}.yaml")
    assert np.array_equal(values, getattr(grids, name))
    assert description["origin"] == pytest.approx([*grids.origin_m, 0])
    assert name != "risk" or (not np.isin(values, (0, 100)).any() and values.max() > 80)


def test_the_mesh_has_colour_and_sources(folder):
    ply, mesh = PlyData.read(folder / "mesh.ply"), Mapper(volume=load_volume(folder)).mesh()
    assert set(ply["vertex"]["source"]) == {0, 2}
    assert np.array_equal(ply["vertex"]["green"], mesh.colours[:, 1])
    assert np.array_equal(np.stack(ply["face"]["vertex_indices"]), mesh.faces)


def test_far_vertices_keep_their_precision(tmp_path):
    vertices = np.eye(3) * 0.001 + 5e6
    write_mesh(Mesh(vertices, np.array([[0, 1, 2]]), np.zeros((3, 3)), np.zeros(3)), tmp_path / "m")
    assert np.array_equal(PlyData.read(tmp_path / "m")["vertex"]["x"], vertices[:, 0])


def test_the_preview_shows_predictions_only_where_it_says(folder):
    picture = cv2.imread(str(folder / "preview.png"))[40:-40, :, ::-1].astype(int)
    shade = picture / np.maximum(picture[..., 2:], 1) * 255
    blue = [np.mean(np.abs(x - PREDICTED).max(axis=2) < 10) for x in np.split(shade, 3, axis=1)]
    assert blue[0] < 0.0005 < min(blue[1:])


def test_report_and_trajectory_agree(folder):
    report, rows = (
        json.loads((folder / "report.json").read_text()),
        np.loadtxt(folder / "trajectory.txt"),
    )
    assert rows.shape == (sum(report["frames"].values()), 8)
    np.testing.assert_allclose(rows[:, 3], 1, atol=0.02)
    assert min(report["cells"].values()) > 100
