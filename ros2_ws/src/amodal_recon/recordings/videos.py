"""A video file, or a folder of its frames, with no poses or depth."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.jit import Array
from amodal_recon.recordings import tables
from amodal_recon.recordings.paths import find_file
from amodal_recon.recordings.photos import LEAST_SIDE, Photo, photo_files, read_photo, shrunk_size
from amodal_recon.sensors.images import check_size
from amodal_recon.settings import MAX_FRAMES, VideoSettings

FRAME_S = 0.1  # where a folder has no stamps
SUFFIXES = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".wmv")
_SIDES = cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT
_FFMPEG_QUIET = "-8"


class Shot(NamedTuple):
    stamp_s: float
    photo: Photo


class Pace:
    """Which frames the settings ask for."""

    def __init__(self, settings: VideoSettings) -> None:
        self._settings, self._count = settings, 0
        self._due_s = -np.inf

    def wants(self, stamp_s: float) -> bool:
        """In order of time."""
        rate = self._settings.frame_rate
        if stamp_s < self._due_s:
            return False
        self._due_s, self._count = stamp_s + (0.95 / rate if rate else 1e-6), self._count + 1
        if self._count > MAX_FRAMES:
            raise InputError(
                f"The video has over {MAX_FRAMES} frames: choose a part with --start and "
                "--duration, or thin it with --frame-rate."
            )
        return True

    def chosen(self, stamps_s: Array) -> list[int]:
        elapsed_s = stamps_s - stamps_s[:1] - self._settings.start
        within = (elapsed_s > -1e-6) & (elapsed_s <= (self._settings.duration or np.inf))
        return [i for i in np.flatnonzero(within).tolist() if self.wants(stamps_s[i])]


def frame_files(folder: Path) -> tuple[Array, list[Path]]:
    if listed := find_file(folder, "rgb.txt"):
        return tables.read_list(listed)
    files = photo_files(find_file(folder, "rgb", "images", "frames") or folder)
    return FRAME_S * np.arange(len(files)), files


def read_shots(path: Path, settings: VideoSettings) -> list[Shot]:
    if not path.is_dir():
        return list(_decoded(path, settings))
    stamps_s, files = frame_files(path)
    chosen = Pace(settings).chosen(stamps_s)
    return [Shot(float(stamps_s[i]), read_photo(files[i], settings.pixels)) for i in chosen]


def _decoded(path: Path, settings: VideoSettings) -> Iterator[Shot]:
    # FFmpeg would follow a playlist to other files and hosts.
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path} is no video ({', '.join(SUFFIXES)}), folder or bag.")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", _FFMPEG_QUIET)
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_ERROR)
    video, pace = cv2.VideoCapture(str(path.resolve()), cv2.CAP_FFMPEG), Pace(settings)
    if not video.isOpened():
        raise InputError(f"{path} is cut short or is no video: copy it again.")
    check_size(*(int(video.get(side)) for side in _SIDES))
    count, rate = video.get(cv2.CAP_PROP_FRAME_COUNT), video.get(cv2.CAP_PROP_FPS) or 30
    end_s, number, stamp_s = settings.start + (settings.duration or np.inf), 0, 0.0
    while stamp_s <= end_s and video.grab():
        stamp_s, number = video.get(cv2.CAP_PROP_POS_MSEC) / 1000, number + 1
        if settings.start <= stamp_s <= end_s and pace.wants(stamp_s):
            bgr = video.retrieve()[1]
            if min(size := (bgr.shape[1], bgr.shape[0])) < LEAST_SIDE:
                raise InputError(f"{path} is under {LEAST_SIDE} pixels a side.")
            bgr = cv2.resize(bgr, shrunk_size(*size, settings.pixels), interpolation=cv2.INTER_AREA)
            name = f"frame {number} ({stamp_s:.2f} s)"
            yield Shot(stamp_s, Photo(name, cv2.cvtColor(bgr, cv2.COLOR_BGR2RGB), size))
    # Some formats give only a duration, which the sound can make a little longer.
    if stamp_s <= end_s and number < count and stamp_s < 0.9 * (count - 2) / rate:
        raise InputError(
            f"{path} is cut short after frame {number} of {count:.0f}: copy it again, or use what "
            f"there is with --duration {max(stamp_s - settings.start - 0.1, 0):.1f}."
        )


def read_masks(folder: Path, stamps_s: Array, shape: tuple[int, int]) -> list[Array] | None:
    """Of what moves, from images in masks/ that are named as the frames are, or as many."""
    if not (found := find_file(folder, "masks")) or not (files := photo_files(found)):
        return None
    all_s, frames = frame_files(folder)
    by_name = {file.stem.lower(): file for file in files}
    if all(frame.stem.lower() in by_name for frame in frames):
        files = [by_name[frame.stem.lower()] for frame in frames]
    elif len(files) != len(frames):
        raise InputError(
            f"{found} has {len(files)} masks for {len(frames)} frames, by other names."
        )
    masks = []
    for stamp_s in stamps_s:
        image = read_photo(files[np.abs(all_s - stamp_s).argmin()], 10**9).rgb.max(axis=2)
        image = cv2.resize(image, shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        masks.append(image > min(image.max() / 2, 30))  # labels of 1, or white with JPEG's ripples
    return masks
