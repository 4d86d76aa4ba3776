"""Dataset folders: TUM RGB-D, and lidar scans with a pose file."""

from abc import abstractmethod
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.geometry import poses
from amodal_recon.jit import Array, default_threads
from amodal_recon.recordings import cloud_files, tables
from amodal_recon.recordings.bag_files import natural_order
from amodal_recon.recordings.recording import FROM_FILE, ICP, STATIC, Recording
from amodal_recon.sensors.assembly import scan_frame
from amodal_recon.sensors.calibration import read_calibration
from amodal_recon.sensors.frames import ColourFrame, ColourView, DepthFrame, Frame
from amodal_recon.sensors.images import as_depth, decompress, decompress_colour
from amodal_recon.sensors.odometry import LidarOdometry
from amodal_recon.sensors.streams import Topic
from amodal_recon.sensors.synchroniser import COLOUR_AGE_S
from amodal_recon.sensors.tally import Tally
from amodal_recon.sensors.transforms import PoseSeries
from amodal_recon.settings import Settings

TUM_METRES_PER_UNIT = 1 / 5000
SCAN_PERIOD_S = 0.1  # where a folder has no stamps


def find_file(folder: Path, *names: str) -> Path | None:
    """The first of these names that the folder has, in any letter case; .csv may stand for .txt."""
    present = {file.name.lower(): file for file in folder.iterdir()} if folder.is_dir() else {}
    spellings = [form for name in names for form in (name, name.replace(".txt", ".csv"))]
    return next((present[name] for name in spellings if name in present), None)


def scan_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path] if path.suffix.lower() in cloud_files.SUFFIXES else []
    folder = find_file(path, "scans", "velodyne", "lidar", "clouds", "pcd") or path
    files = [file for file in folder.glob("[!.]*") if file.suffix.lower() in cloud_files.SUFFIXES]
    return sorted(files, key=natural_order)


class _Folder(Recording):
    """One sensor's files, in order of time."""

    def __init__(self, kind: str, folder: Path, settings: Settings, tally: Tally) -> None:
        super().__init__(kind, tally)
        self._folder, self._settings = folder, settings
        self._stamps_s: Array = np.empty(0)
        self._files: list[Path] = []
        self._series: PoseSeries | None = None
        self._world = FROM_FILE
        given = Path(settings.poses) if settings.poses not in (None, STATIC, ICP) else None
        own = None if settings.poses else find_file(folder, "groundtruth.txt", "poses.txt")
        self._pose_file = given or own

    @property
    def world(self) -> str:
        return self._world

    def _describe(self, name: str, content: str) -> None:
        self.survey.topics.insert(0, Topic(name, content, len(self._files)))
        self.survey.uses[name] = "fused"
        self.survey.duration_s = float(np.ptp(self._stamps_s))
        self.survey.frames = len(self._chosen())
        if self._pose_file:
            self.survey.poses = f"the file {self._pose_file}"
        elif self._settings.poses == STATIC:
            self.survey.poses = "none: the sensor stood still"
            self._world, self._needs_levelling = STATIC, True

    def _use_poses(self, stamps_s: Array | None, rows: Array) -> None:
        assert self._pose_file
        if stamps_s is None and len(rows) != len(self._files):
            raise InputError(
                f"{self._pose_file} has {len(rows)} poses for {len(self._files)} frames, and "
                "there are no timestamps to match them by."
            )
        stamps_s = self._stamps_s if stamps_s is None else stamps_s
        self._series = tables.as_series(self._pose_file, stamps_s, rows)

    def _poses_at(self, stamps_s: Array) -> Array:
        return (
            self._series.at(stamps_s) if self._series else np.tile(np.eye(4), (len(stamps_s), 1, 1))
        )

    def _chosen(self) -> Array:
        elapsed_s = self._stamps_s - self._stamps_s[0] - self._settings.start
        return np.flatnonzero((elapsed_s >= 0) & (elapsed_s <= (self._settings.duration or np.inf)))

    @abstractmethod
    def _frame(self, file: Path, stamp_s: float) -> Frame: ...

    def _read(self) -> Iterator[Frame]:
        for i in self._chosen():
            try:
                yield self._frame(self._files[i], float(self._stamps_s[i]))
            except InputError as error:
                self.tally.skip(self._files[i].name, error)


def bytes_of(file: Path) -> Array:
    try:
        return np.fromfile(file, np.uint8)
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}.") from None


class RgbdFolder(_Folder):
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
        if camera := settings.camera or find_file(self._folder, "camera.yaml", "camera.yml"):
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


class LidarFolder(_Folder):
    def __init__(self, path: Path, settings: Settings, tally: Tally) -> None:
        super().__init__("lidar folder", path, settings, tally)
        pose_stamps_s, rows = (
            tables.read_poses(self._pose_file) if self._pose_file else (None, None)
        )
        if scan_list := find_file(path, "scans.txt"):
            self._stamps_s, self._files = tables.read_list(scan_list)
        else:
            self._files = scan_files(path)
            stamps_s = self._unlisted_stamps(pose_stamps_s)
            pose_stamps_s = None if stamps_s is None else pose_stamps_s
            self._stamps_s = (
                SCAN_PERIOD_S * np.arange(len(self._files)) if stamps_s is None else stamps_s
            )
        self._describe("scans", "point clouds")
        self._odometry = None
        if rows is not None:
            self._use_poses(
                pose_stamps_s, rows if pose_stamps_s is not None else self._of_lidar(rows)
            )
        elif settings.poses != STATIC:
            self._odometry = LidarOdometry(settings.threads or default_threads())
            self._series, self.survey.poses = self._odometry.series, "lidar odometry (kiss-icp)"
            self._world, self._needs_levelling = ICP, True

    def _unlisted_stamps(self, pose_stamps_s: Array | None) -> Array | None:
        """From times.txt, the files' names, or else poses that match the files one for one."""
        if times := find_file(self._folder, "times.txt"):
            stamps = tables.read_numbers(times)[:, -1]
            if len(stamps) != len(self._files):
                raise InputError(f"{times} has {len(stamps)} rows for {len(self._files)} scans.")
            return tables.seconds(stamps)
        names = [file.stem for file in self._files]
        if all(name.replace(".", "", 1).isdigit() and float(name) > 1e8 for name in names):
            return tables.seconds(np.array(names, float))
        matched = pose_stamps_s is not None and len(pose_stamps_s) == len(names)
        return pose_stamps_s if matched else None

    def _of_lidar(self, rows: Array) -> Array:
        """KITTI's own poses are its camera's, and calib.txt says where the lidar is."""
        calibration = find_file(self._folder, "calib.txt")
        for line in calibration.read_text(errors="replace").splitlines() if calibration else ():
            if line.startswith("Tr:"):
                try:
                    matrix = np.array(line.split()[1:], float).reshape(3, 4)
                except ValueError:
                    raise InputError(f"Tr in {calibration} needs 12 numbers.") from None
                mount = poses.compose(matrix[:, :3], matrix[:, 3])
                return poses.to_rows(poses.invert(mount) @ poses.from_rows(rows) @ mount)
        x, y, z = np.ptp(rows[:, :3], axis=0)
        if z > 0.5 and z > 4 * y and np.allclose(rows[0, :3], 0, atol=1e-3) and z > x / 4:
            raise InputError(
                f"{self._pose_file} travels along z, as the poses of KITTI's camera do: put the "
                "sequence's calib.txt in the folder, or use --poses icp."
            )
        return rows

    def _frame(self, file: Path, stamp_s: float) -> Frame:
        cloud = cloud_files.read_cloud(file, stamp_s)
        if self._odometry:
            self._odometry.add(stamp_s, cloud)
        elif cloud.times_s is not None:
            try:
                return scan_frame(cloud, stamp_s, self._poses_at, "scans")
            except InputError:  # poses given scan by scan end before the last sweep does
                cloud.times_s = None
                self.tally.note("Scans whose sweep the poses do not cover were posed as a whole.")
        return scan_frame(cloud, stamp_s, self._poses_at, "scans")
