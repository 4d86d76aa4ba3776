import numpy as np
import pytest

from amodal_recon.errors import InputError
from amodal_recon.geometry import poses
from amodal_recon.sensors.transforms import TooEarly, TransformBuffer


def at_x(x):
    return (x, 0, 0, 0, 0, 0, 1)


def test_lookups_in_a_random_tree(rng):
    buffer, in_root = TransformBuffer(), [np.eye(4)]
    for child in range(1, 15):
        parent, pose = (
            rng.integers(child),
            poses.from_angles(rng.normal(size=3), *rng.normal(size=3)),
        )
        in_root.append(in_root[parent] @ pose)
        if child % 2:
            buffer.set_static((str(parent), str(child)), pose)
        for stamp_s in () if child % 2 else (1, 0):
            buffer.add((str(parent), str(child)), stamp_s, poses.to_rows(pose))
    for a, b in rng.integers(15, size=(40, 2)):
        found = buffer.lookup(str(a), str(b), np.array([0.5]))[0]
        np.testing.assert_allclose(found, poses.invert(in_root[a]) @ in_root[b], atol=1e-6)
    assert buffer.root("14") == "0"


def test_it_interpolates_but_never_guesses():
    buffer = TransformBuffer()
    for stamp_s, x in ((10, 0), (11, 1), (20, 5), (30, 5)):
        buffer.add(("odom", "base"), stamp_s, at_x(x))
    found = buffer.lookup("odom", "base", np.array([10.25, 11, 20, 25]))
    assert found[:, 0, 3].tolist() == [0.25, 1, 5, 5]
    for stamp_s, error, words in (
        (30.1, TooEarly, "after the last"),
        (3, InputError, r"7\.000 s before.*use_sim_time"),
        (15, InputError, "gap of 9"),
    ):
        with pytest.raises(error, match=words):
            buffer.lookup("odom", "base", np.array([stamp_s]))


def test_history_is_bounded():
    buffer = TransformBuffer()
    for stamp_s in range(5000):
        buffer.add(("odom", "base"), stamp_s, at_x(stamp_s))
    assert len(buffer.moving["odom", "base"].rows) < 125
