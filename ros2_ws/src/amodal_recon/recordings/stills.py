"""One image, with or without its depth, as a recording."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.geometry import poses
from amodal_recon.geometry.cameras import Camera
from amodal_recon.jit import Array
from amodal_recon.recordings import tables
from amodal_recon.recordings.paths import bytes_of, find_camera, find_file
from amodal_recon.recordings.recording import FROM_FILE, STATIC, Recording
from amodal_recon.recordings.rgbd_folder import TUM_METRES_PER_UNIT
from amodal_recon.sensors.calibration import Calibration, read_calibration
from amodal_recon.sensors.frames import ColourFrame, ColourView, DepthFrame, Frame
from amodal_recon.sensors.images import as_depth, decompress, decompress_colour
from amodal_recon.sensors.levelling import level
from amodal_recon.sensors.tally import Tally
from amodal_recon.settings import Settings

Estimator = Callable[[Array, Camera | None], tuple[Array, Camera]]  # as Moge.depth


class Still(Recording):
    def __init__(self, image: Path, depth: Path | None, settings: Settings) -> None:
        super().__init__("image", Tally())
        self._settings, self.survey.frames = settings, 1
        self.estimator: Estimator | None = None  # for an image without depth
        self._rgb = self._decode(image, decompress_colour)
        self._values = self._decode(depth, decompress) if depth else None
        folders = (depth or image).absolute().parents[:2]
        camera = settings.camera or find_camera(*folders)
        self._calibration = read_calibration(camera) if camera else None
        if depth and not camera:
            raise InputError(f"There is no camera.yaml beside {depth}: give --camera FILE.yaml.")
        self._is_tum = any(find_file(folder, "depth.txt") for folder in folders)
        self._pose: Array | None = None
        self.survey.poses = "none: the view was levelled"
        if settings.poses not in (None, STATIC):
            rows = tables.read_poses(Path(str(settings.poses)))[1]
            if len(rows) != 1:
                raise InputError(f"{settings.poses} has {len(rows)} poses: keep only the image's.")
            self._pose, self.survey.poses = poses.from_rows(rows[0]), f"the file {settings.poses}"

    @property
    def world(self) -> str:
        return STATIC if self._pose is None else FROM_FILE

    @staticmethod
    def _decode(file: Path, decoder: Callable[[Array], Array]) -> Array:
        try:
            return decoder(bytes_of(file))
        except InputError as error:
            raise InputError(f"{file}: {error}") from None

    def _depth_frame(
        self, values: Array, scale: float | None, calibration: Calibration
    ) -> DepthFrame:
        depth, unit = as_depth(values, scale, self._settings.clear_no_return)
        depth, camera = calibration.rectify(depth, is_depth=True)
        frame = DepthFrame(
            stamp_s=0,
            sensor="image",
            pose=np.eye(4),
            depth=depth,
            metres_per_unit=unit,
            camera=camera,
        )
        frame.pose = level(frame, True, self.tally) if self._pose is None else self._pose
        return frame

    def _read(self) -> Iterator[Frame]:
        calibration, values = self._calibration, self._values
        rgb, camera = calibration.rectify(self._rgb, False) if calibration else (self._rgb, None)
        if values is None:
            assert self.estimator
            depth_m, camera = self.estimator(rgb, camera)
            pose = self._depth_frame(depth_m, None, Calibration(camera)).pose
            yield ColourFrame(
                stamp_s=0, sensor="image", pose=pose, colour=ColourView(rgb, camera, pose)
            )
            return
        assert calibration and camera
        tum_scale = TUM_METRES_PER_UNIT if self._is_tum and values.itemsize == 2 else None
        frame = self._depth_frame(values, self._settings.depth_scale or tum_scale, calibration)
        if values.itemsize == 2 and not self._settings.depth_scale:
            self.tally.note(f"Depth was read as {1 / frame.metres_per_unit:g} units a metre.")
        frame.colour = ColourView(rgb, camera, frame.pose)
        yield frame
