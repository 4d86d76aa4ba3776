import numpy as np
from scipy.spatial.transform import Rotation, Slerp

from amodal_recon.geometry import poses
from amodal_recon.geometry.cameras import Camera
from amodal_recon.geometry.cells import number_cells


def test_cells_are_numbered_as_a_dict_would(rng):
    cells = rng.integers(-6, 6, (3000, 3)) * rng.choice([1, 100_000_000], (3000, 1))
    _, numbers, firsts = number_cells(cells)
    seen = {}
    assert numbers.tolist() == [seen.setdefault(tuple(cell), len(seen)) for cell in cells.tolist()]
    assert [tuple(cell) for cell in cells[firsts].tolist()] == list(seen)


def test_blending_is_slerp(rng):
    for _ in range(50):
        ends, share = Rotation.from_quat(rng.normal(size=(2, 4))), rng.random(1)
        first, second = np.c_[rng.normal(size=(2, 3)), ends.as_quat()][:, None]
        pose = poses.blend(first, second, share)[0]
        np.testing.assert_allclose(
            pose[:3, :3], Slerp([0, 1], ends)(share)[0].as_matrix(), atol=1e-9
        )
        np.testing.assert_allclose(pose[:3, 3], (first + share * (second - first))[0, :3])


def test_optical_axes_follow_rep_103():
    right, down, ahead = poses.transform(poses.BODY_FROM_OPTICAL, np.eye(3))
    assert (ahead.tolist(), right.tolist(), down.tolist()) == ([1, 0, 0], [0, -1, 0], [0, 0, -1])


def test_a_resized_camera_looks_the_same_way():
    full = Camera(8, 6, 10, 11, 3.1, 2.2)
    pooled = full.rays().reshape(3, 2, 4, 2, 3).mean(axis=(1, 3))
    np.testing.assert_allclose(full.resized(4, 3).rays(), pooled)
