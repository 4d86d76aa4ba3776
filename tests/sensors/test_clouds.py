from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

import messages as m
from amodal_recon.errors import InputError
from amodal_recon.sensors.clouds import decode_cloud, decode_scan

POINTS = np.random.default_rng(0).normal(0, 5, (24, 3)).astype("f4")
TIMES = np.linspace(0, 0.1, 24)


def layout(size, **fields):
    formats, offsets = zip(*fields.values(), strict=True)
    return np.dtype(
        {"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": size}
    )


XYZ = {"x": ("f4", 0), "y": ("f4", 4), "z": ("f4", 8)}
TIMED = {
    "ouster": m.records(POINTS, layout(48, **XYZ, t=("u4", 20)), t=TIMES * 1e9),
    "velodyne": m.records(POINTS, layout(22, **XYZ, ring=("u2", 16), time=("f4", 18)), time=TIMES),
    "hesai": m.records(POINTS, timestamp=m.EPOCH_S + TIMES),
    "livox": m.records(
        POINTS,
        layout(26, **XYZ, tag=("u1", 16), timestamp=("f8", 18)),
        timestamp=(m.EPOCH_S + TIMES) * 1e9,
    ),
    "big-endian": m.records(
        POINTS, [(name, ">f8") for name in ("time", "z", "y", "x")], time=TIMES
    ),
}


@pytest.mark.parametrize("driver", TIMED)
def test_layouts_and_times(driver):
    cloud = decode_cloud(m.cloud(TIMED[driver], height=4))
    assert np.array_equal(cloud.points, POINTS)
    np.testing.assert_allclose(cloud.times_s, TIMES, atol=1e-6)


@pytest.mark.parametrize("times", [0 * TIMES, TIMES + 12345, TIMES * np.nan, TIMES * 1e15])
def test_zero_or_absurd_times_are_ignored(times):
    assert decode_cloud(m.cloud(m.records(POINTS, time=times))).times_s is None


def test_row_step_is_followed_only_when_it_fits():
    message = m.cloud(m.records(POINTS), height=4)
    padded = np.pad(message.data.reshape(4, -1), ((0, 0), (0, 8))).ravel()
    forms = [{"row_step": 0}, {"row_step": 9999}, {"row_step": 80, "data": padded}]
    assert all(
        np.array_equal(decode_cloud(replace(message, **form)).points, POINTS) for form in forms
    )


def test_packed_colour():
    packed = np.full(24, 0x00C86432, "u4").view("f4")
    assert decode_cloud(m.cloud(m.records(POINTS, rgb=packed))).rgb[3].tolist() == [200, 100, 50]


def test_random_layouts_are_an_error_or_points(rng):
    message, refused = m.cloud(TIMED["livox"], height=2), 0
    for _ in range(400):
        odd = int(rng.choice([0, 1, 3, 9, 25, 27, 2**31]))
        fields = list(message.fields)
        fields[odd % 5] = replace(fields[odd % 5], **{rng.choice(["offset", "datatype"]): odd})
        name = rng.choice(["width", "height", "point_step", "row_step", "fields"])
        refused += 1
        with suppress(InputError):
            cloud = decode_cloud(replace(message, **{name: fields if name == "fields" else odd}))
            assert cloud.points.shape[1] == 3
            refused -= 1
    assert 100 < refused < 400


def test_only_ranges_within_limits_are_returns():
    message = m.scan([2, np.nan, 0, 0.05, 12, 20, -np.inf, np.inf], sweep_s=0.08)
    cloud = decode_scan(message, clear_no_return=False)
    np.testing.assert_allclose(cloud.points[0], (-2, 0, 0), atol=1e-6)
    np.testing.assert_allclose(cloud.times_s, np.arange(8) / 100)
    assert np.isnan(cloud.points[1:]).all()
    cleared = decode_scan(message, clear_no_return=True)
    assert (
        np.isnan(cleared.points[1:7]).all() and np.linalg.norm(cleared.points[7]) > cleared.reach_m
    )
