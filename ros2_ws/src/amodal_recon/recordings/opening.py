"""Tells what kind of recording a path is, and reads it ahead of its consumer."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

from amodal_recon.errors import InputError
from amodal_recon.recordings.bag_files import BagFiles, bag_paths
from amodal_recon.recordings.bags import Bag
from amodal_recon.recordings.lidar_folder import LidarFolder, scan_files
from amodal_recon.recordings.paths import find_file
from amodal_recon.recordings.recording import Recording
from amodal_recon.recordings.rgbd_folder import RgbdFolder
from amodal_recon.sensors.tally import Tally
from amodal_recon.settings import Settings

Item = TypeVar("Item")
AHEAD = 4


@contextmanager
def open_recording(path: str | Path, settings: Settings) -> Iterator[Recording]:
    with ExitStack() as stack:
        try:
            recording = _open(Path(path), settings, stack)
        except OSError as error:
            raise InputError(f"Cannot read {error.filename or path}: {error.strerror}.") from None
        yield recording


def is_recording(path: Path) -> bool:
    """As opposed to photos or a video."""
    if path.is_dir():
        return bool(find_file(path, "depth.txt", "rgb.txt") or bag_paths(path))
    return not path.exists() or path.suffix.lower() in (".mcap", ".db3", ".bag")


def _open(path: Path, settings: Settings, stack: ExitStack) -> Recording:
    tally = Tally()
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if depth_list := find_file(path, "depth.txt"):
        return RgbdFolder(depth_list, settings, tally)
    if path.is_dir() and (bags := bag_paths(path)):
        return Bag(BagFiles(bags, stack, tally), settings, tally)
    if find_file(path, "scans.txt") or scan_files(path):
        return LidarFolder(path, settings, tally)
    if bags := bag_paths(path):
        return Bag(BagFiles(bags, stack, tally), settings, tally)
    if colour_list := find_file(path, "rgb.txt"):
        return RgbdFolder(colour_list, settings, tally)
    raise InputError(
        f"{path} holds no recording: no bag (.mcap, .db3, .bag), depth.txt, rgb.txt, or lidar "
        "scans (.bin, .pcd, .ply)."
    )


@contextmanager
def read_ahead(items: Iterator[Item]) -> Iterator[Iterator[Item]]:
    """The same items, with a few decoded in advance on another thread."""

    def taken() -> Iterator[Item]:
        coming = deque(reader.submit(next, items, None) for _ in range(AHEAD))
        while (item := coming.popleft().result()) is not None:
            coming.append(reader.submit(next, items, None))
            yield item

    with ThreadPoolExecutor(1) as reader:
        yield taken()
