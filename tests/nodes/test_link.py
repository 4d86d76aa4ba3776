import os
import shutil
import subprocess

import pytest

import linking


def test_mapping_goes_on_while_the_link_to_the_completer_is_cut(warm):
    if os.geteuid() or not shutil.which("ip") or subprocess.call(["unshare", "--net", "true"]):
        pytest.skip("needs root, and `ip`, to make network namespaces")
    found = linking.measure(silent=8)["silent"]
    during = found["in its second half"]
    assert during["completions"] == 0 and during["scans fused"] > 0 and found["said so"]
