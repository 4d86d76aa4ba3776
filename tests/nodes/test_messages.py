from dataclasses import astuple, replace

import numpy as np
import pytest

from amodal_recon.api import ColourFrame, InputError, State
from amodal_recon.completion.window import read_window
from amodal_recon.live.mesh_feed import Batch, Part
from amodal_recon.live.requests import Request
from amodal_recon.mapping.guesses import Answer
from worlds import EXACT_CAMERA, look, mapped, room, sheet

pytestmark = pytest.mark.usefixtures("ros")


def test_spliced_markers_are_what_rclpy_reads(rng):
    from rclpy.serialization import deserialize_message
    from visualization_msgs.msg import Marker, MarkerArray

    from amodal_recon.nodes import markers

    for letters in range(1, 10):  # every alignment
        counts = rng.integers(0, 4, 5)
        parts = [
            Part(State(i % 3), i, (1.0, 2.0, 3.0), rng.normal(size=(3 * count, 3)))
            for i, count in enumerate(counts)
        ]
        data = markers.serialise(Batch("m" * letters, True, parts))
        first, *rest = deserialize_message(data, MarkerArray).markers
        assert first.action == Marker.DELETEALL
        for part, marker in zip(parts, rest, strict=True):
            assert [[p.x, p.y, p.z] for p in marker.points] == part.corners_m.tolist()
            assert marker.action == (Marker.ADD if marker.points else Marker.DELETE)
            assert (marker.ns, marker.id) == (part.source.name.lower(), part.number)


def test_views_survive_the_trip():
    from amodal_recon.nodes import voxels

    both = look(EXACT_CAMERA, room(), (1e6, 0, 1))
    both.depth[:], both.colour.rgb[:] = np.arange(160), np.arange(160)[:, None] + (0, 1, 2)
    colour_only = ColourFrame(stamp_s=0, pose=both.pose, colour=both.colour)
    for view in (both, replace(both, colour=None), colour_only):
        cloud = voxels.from_view(view)
        np.testing.assert_equal(astuple(voxels.to_view(cloud)), astuple(view))
        cloud.data = cloud.data[:-2]
        with pytest.raises(InputError, match="not a view"):
            voxels.to_view(cloud)


def test_windows_and_answers_survive_the_trip_far_from_the_origin():
    from amodal_recon.nodes import voxels

    window = read_window(mapped([look(EXACT_CAMERA, room(), (0, 0, 1))]).volume, 2, 0, 0)
    epoch, back, _ = voxels.to_request(voxels.from_request(Request("e", window)))
    assert epoch == "e" and window.occupied.any() and window.free.any()
    assert all(np.array_equal(value, getattr(back, name)) for name, value in vars(window).items())

    guess = sheet(1.0)
    guess.points_m, guess.region_m = guess.points_m + 5e6, guess.region_m + 5e6
    back = voxels.to_answer(voxels.from_answer(Answer("e", guess))).guess
    assert np.abs(back.points_m - guess.points_m).max() < 1e-5 and back.source == State.PREDICTED
    guess.points_m, guess.normals, guess.probabilities = (
        np.empty((0, 3)),
        np.empty((0, 3)),
        np.empty(0),
    )
    assert not len(voxels.to_answer(voxels.from_answer(Answer("e", guess))).guess.points_m)


@pytest.mark.parametrize(
    "change",
    [
        {"source": State.OBSERVED},
        {"patch_m": 1e3},
        {"region_m": np.array([(0, 0, 0), (1e6, 1, 1)])},
        {"points_m": np.full((100, 3), np.nan)},
        {"normals": np.zeros((100, 3))},
        {"probabilities": np.full(100, 7.0)},
    ],
)
def test_an_absurd_answer_is_refused(change):
    from dataclasses import replace

    from amodal_recon.nodes import voxels

    with pytest.raises(InputError):
        voxels.to_answer(voxels.from_answer(Answer("e", replace(sheet(1.0), **change))))
