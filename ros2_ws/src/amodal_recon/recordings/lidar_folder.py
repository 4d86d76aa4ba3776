"""A folder of lidar scans, with or without a pose file."""

from pathlib import Path

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.geometry import poses
from amodal_recon.jit import Array, default_threads
from amodal_recon.recordings import cloud_files, tables
from amodal_recon.recordings.folders import Folder
from amodal_recon.recordings.paths import find_file, natural_order
from amodal_recon.recordings.recording import ICP, STATIC
from amodal_recon.sensors.assembly import scan_frame
from amodal_recon.sensors.frames import Frame
from amodal_recon.sensors.odometry import LidarOdometry
from amodal_recon.sensors.tally import Tally
from amodal_recon.settings import Settings

SCAN_PERIOD_S = 0.1  # where a folder has no stamps


def scan_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path] if path.suffix.lower() in cloud_files.SUFFIXES else []
    folder = find_file(path, "scans", "velodyne", "lidar", "clouds", "pcd") or path
    files = [file for file in folder.glob("[!.]*") if file.suffix.lower() in cloud_files.SUFFIXES]
    return sorted(files, key=natural_order)


class LidarFolder(Folder):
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
            self._series, self.survey.poses = self._odometry.series, self._odometry.name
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
        if calibration and (matrix := tables.read_labelled(calibration, "Tr", 12)) is not None:
            mount = np.r_[matrix, 0, 0, 0, 1].reshape(4, 4)
            if not abs(np.linalg.det(mount) - 1) < 0.05:
                raise InputError(f"Tr in {calibration} is not a rigid transform.")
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
