from contextlib import suppress

import numpy as np
import pytest

from amodal_recon.api import InputError, Mapper, load_volume, save_volume
from amodal_recon.files import read_arrays, write_arrays
from amodal_recon.mapping.guesses import write_guess
from worlds import LASER, contents, look, mapped, room, sheet, turn_around

FRAMES = [
    look(LASER, room(), (0, 0, 0.3)),
    *turn_around(room().box((1, 2), (0, 1), (0, 1)), count=6),
]


@pytest.fixture
def saved(tmp_path):
    mapper = mapped(FRAMES[:3])
    write_guess(mapper.volume, sheet(-1.02))
    save_volume(mapper.volume, tmp_path / "volume.safetensors")
    return mapper, tmp_path / "volume.safetensors"


def test_a_volume_reloads_exactly_and_maps_on(saved):
    mapper, path = saved
    loaded = load_volume(path.parent)
    assert contents(loaded) == contents(mapper.volume)
    save_volume(loaded, path.with_name("again"))
    assert path.read_bytes() == path.with_name("again").read_bytes()
    resumed = Mapper(volume=loaded)
    for frame in FRAMES:
        mapper.add(frame), resumed.add(frame)
    assert np.array_equal(resumed.mesh().vertices_m, mapper.mesh().vertices_m)
    assert np.array_equal(resumed.grids().risk, mapper.grids().risk)


def test_format_1_is_still_read(tmp_path):
    """Written out from docs/outputs.md, so that a change of layout cannot pass unnoticed."""
    masks = np.zeros((1, 4, 8), np.int64)
    masks[0, 0, 2], masks[0, 3, 3] = 1 << (8 * 5 + 1), 1
    arrays = {
        "cells": np.array([[1, 0, -1]], np.int32),
        "masks": masks,
        "travel": np.zeros(1, np.float32),
        "surfels": np.array([[0.5, 0.25, 0.75, 0, 0, 1, 1, 2, 0, 0]], np.float32),
        "colours": np.array([[9, 8, 7, 1]], np.uint8),
        "track": np.array([[0, 0, 1, 0, 1, 0.0]]),
    }
    facts = {"voxel_m": 0.1, "frame": "odom", "corrected_at_m": 0, "laser_z_m": {}}
    write_arrays(tmp_path / "v", "volume", 1, arrays, facts)
    volume = load_volume(tmp_path / "v")
    np.testing.assert_allclose(volume.surfels().points_m, [(0.95, 0.525, -0.525)])
    assert volume.states((0.85, 0.05, -0.45)) == 3 and volume.frame == "odom"


def test_a_newer_or_cut_file_is_named_as_such(saved):
    path = saved[1]
    whole = path.read_bytes()
    write_arrays(path, "volume", 3, {}, {})
    with pytest.raises(InputError, match="newer release"):
        load_volume(path)
    path.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(InputError, match="cut short"):
        load_volume(path)


def test_damage_is_an_error_or_harmless(saved, rng):
    path = saved[1]
    arrays, facts = read_arrays(path, "volume", 2)
    refused = 0
    for name in list(arrays) * 6:
        damaged = arrays[name].copy()
        damaged.view(np.uint8).flat[rng.integers(damaged.nbytes, size=3)] = rng.integers(
            256, size=3
        )
        write_arrays(path, "volume", 1, {**arrays, name: damaged}, facts)
        refused += 1
        with suppress(InputError):
            assert np.isfinite(Mapper(volume=load_volume(path)).mesh().vertices_m).all()
            refused -= 1
    assert refused >= 6
