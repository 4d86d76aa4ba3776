import numpy as np

from amodal_recon import kernel_cache
from amodal_recon.jit import kernel


def second(values):
    return values[1]


def test_a_kept_kernel_is_used_but_never_for_other_types(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_cache, "FOLDER", tmp_path)
    for kind in (np.float32, np.int16):
        kernel(second)(np.arange(2, dtype=kind))
    for_floats, for_integers = sorted(tmp_path.glob("*.nbc"))
    for_floats.write_bytes(for_integers.read_bytes())
    again = kernel(second)
    assert again(np.float32([1, 2.5])) == 2.5 and not again.stats.cache_hits
    assert again(np.int16([1, 3])) == 3 and again.stats.cache_hits
