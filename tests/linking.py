"""A robot and a second computer, as network namespaces that reach nothing else.

The link between them is cut in two ways, and restored. Needs root, and `ip`.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from waiting import until

DEVICES = {"silent": "link", "unplugged": "robot"}  # of the switch, to take down


def ip(words):
    subprocess.run(["ip", *words.split()], check=True)


def measure(**cuts_s):
    """By kind of cut, given its length."""
    prefix = f"amodal-{os.getpid()}"
    with ExitStack() as stack:
        for host in ("switch", "robot", "desk"):
            ip(f"netns add {prefix}-{host}")
            stack.callback(ip, f"netns delete {prefix}-{host}")
        ip(f"-n {prefix}-switch link add name link up type bridge mcast_snooping 0")
        for number, host in enumerate(("robot", "desk"), 1):
            own = f"-n {prefix}-{host}"
            ip(f"{own} link add eth0 up type veth peer name {host} netns {prefix}-switch")
            ip(f"-n {prefix}-switch link set dev {host} master link up")
            ip(f"{own} address add 192.0.2.{number}/24 dev eth0")
            ip(f"{own} route add 224.0.0.0/4 dev eth0")
            ip(f"{own} link set lo up")
        words = "ip", "netns", "exec", f"{prefix}-robot", sys.executable, __file__, prefix
        return json.loads(subprocess.check_output([*words, json.dumps(cuts_s)]))


def _on_the_robot(prefix, cuts_s):
    from rig import Rig

    found = {}
    with tempfile.TemporaryDirectory() as folder, Rig(Path(folder), reach="SUBNET") as rig:
        # Two computers share no memory.
        desk = "ip", "netns", "exec", f"{prefix}-desk", "env", "FASTDDS_BUILTIN_TRANSPORTS=UDPv4"
        rig.start("completer", under=desk, wait=False)
        rig.start("simulated_robot", wait=False)
        mapper, view = rig.start("mapper", whole_period=0.2), rig.watch("map")
        until(lambda: rig.value("completions") > 2, 180)
        for kind, length_s in cuts_s.items():
            ip(f"-n {prefix}-switch link set dev {DEVICES[kind]} down")
            cut_s, skipped = time.monotonic(), rig.value("skipped") + rig.value("/scan dropped")
            time.sleep(length_s / 2)
            done, fused = rig.value("completions"), rig.value("/scan fused")
            time.sleep(length_s / 2)
            during = {
                "completions": rig.value("completions") - done,
                "scans fused": rig.value("/scan fused") - fused,
            }
            ip(f"-n {prefix}-switch link set dev {DEVICES[kind]} up")
            back_s = time.monotonic()
            until(lambda done=done: rig.value("completions") > done + 1, 60)
            times_s = [cut_s, *(at_s for at_s, *_ in view.wholes if at_s > cut_s), time.monotonic()]
            found[kind] = {
                "in its second half": during,
                "scans lost": rig.value("skipped") + rig.value("/scan dropped") - skipped,
                "longest s between maps": np.diff(times_s).max(),
                "s until completions": times_s[-1] - back_s,
                "said so": "completer does not answer" in mapper.log,
            }
    return found


if __name__ == "__main__":
    print(json.dumps(_on_the_robot(sys.argv[1], json.loads(sys.argv[2]))))
