"""A TUM RGB-D folder."""

from pathlib import Path

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.jit import Array
from amodal_recon.recordings import tables
from amodal_recon.recordings.folders import Folder
from amodal_recon.recordings.paths import bytes_of, find_camera, find_file
from amodal_recon.recordings.recording import STATIC
from amodal_recon.sensors.calibration import read_calibration
from amodal_recon.sensors.frames import ColourFrame, ColourView, DepthFrame, Frame
from amodal_recon.sensors.images import as_depth, decompress, decompress_colour
from amodal_recon.sensors.streams import Topic
from amodal_recon.sensors.synchroniser import COLOUR_AGE_S
from amodal_recon.sensors.tally import Tally
from amodal_recon.settings import Settings

TUM_METRES_PER_UNIT = 1 / 5000


class RgbdFolder(Folder):
    def __init__(self, image_list: Path, settings: Settings, tally: Tally) -> None:
        """`image_list` is depth.txt or, where there is none, rgb.txt."""
        super().__init__("TUM RGB-D folder", image_list.parent, settings, tally)
        self._stamps_s, self._files = tables.read_list(image_list)
        colour_list, problems = find_file(self._folder, "rgb.txt"), self.survey.problems
        self._has_depth = colour_list != image_list
        self._colours = tables.read_list(colour_list) if colour_list and self._has_depth else None
        if self._colours:
            self.survey.topics.append(Topic("rgb", "colour images", len(self._colours[1])))
            self.survey.uses["rgb"] = "colour"
        self._describe(
            *(("depth", "depth images") if self._has_depth else ("rgb", "colour images"))
        )
        if camera := settings.camera or find_camera(self._folder):
            self._calibration = read_calibration(camera)
        else:
            problems.append("The folder has no camera.yaml: give --camera FILE.yaml.")
        if self._pose_file:
            self._use_poses(*tables.read_poses(self._pose_file))
        elif settings.poses != STATIC:
            problems.append(
                "The folder has no poses (groundtruth.txt): give --poses FILE, or --poses static "
                "if the camera stood still."
            )

    def _frame(self, file: Path, stamp_s: float) -> Frame:
        pose = self._poses_at(np.array([stamp_s]))[0]
        if not self._has_depth:
            return ColourFrame(
                stamp_s=stamp_s, sensor="rgb", pose=pose, colour=self._view(file, pose)
            )
        values = decompress(bytes_of(file))
        scale = self._settings.depth_scale or (TUM_METRES_PER_UNIT if values.itemsize == 2 else 1)
        depth, unit = as_depth(values, scale, self._settings.clear_no_return)
        depth, camera = self._calibration.rectify(depth, is_depth=True)
        return DepthFrame(
            stamp_s=stamp_s,
            sensor="depth",
            pose=pose,
            depth=depth,
            metres_per_unit=unit,
            camera=camera,
            colour=self._colour(stamp_s, pose),
        )

    def _view(self, file: Path, pose: Array) -> ColourView:
        image = decompress_colour(bytes_of(file))
        return ColourView(*self._calibration.rectify(image, is_depth=False), pose)

    def _colour(self, stamp_s: float, pose: Array) -> ColourView | None:
        if not self._colours:
            return None
        stamps_s, files = self._colours
        nearest = int(np.abs(stamps_s - stamp_s).argmin())
        if abs(stamps_s[nearest] - stamp_s) > COLOUR_AGE_S:
            return None
        try:
            if stamps_s[nearest] != stamp_s:
                pose = self._poses_at(stamps_s[nearest : nearest + 1])[0]
            return self._view(files[nearest], pose)
        except InputError as error:
            self.tally.note(f"Some colour images were not used: {error}")
            return None
