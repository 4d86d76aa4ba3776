"""Cameras from uncalibrated photos, with pycolmap."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.geometry import poses
from amodal_recon.geometry.cameras import Camera
from amodal_recon.jit import Array
from amodal_recon.priors.checkpoints import require
from amodal_recon.priors.overlap import LEAST_PARALLAX_DEG, check_joined, only_turned
from amodal_recon.priors.views import View
from amodal_recon.recordings.photos import Photo

LEAST_MATCHES, FEATURES = 20, 6000
TURN_ERROR_PX, TURN_SHARE = 1.5, 0.93  # a turn explains this share of a pair's matches so well


def register(photos: Sequence[Photo], threads: int) -> tuple[list[View], float]:
    """Views without depth, in a frame and scale of their own; and the median depth in those."""
    require("Finding cameras without learned priors", "pip install pycolmap.", "pycolmap")
    import pycolmap

    pycolmap.logging.minloglevel = pycolmap.logging.Level.FATAL
    side, names = max(max(photo.rgb.shape) for photo in photos), [photo.name for photo in photos]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        _match(pycolmap, photos, side, folder, threads)
        pairs = _matched_pixels(pycolmap, folder / "matches.db")
        check_joined(names, list(pairs))
        if all(_is_a_turn(a - side / 2, b - side / 2, side) for a, b in pairs.values()):
            raise only_turned(names)
        model = _best_model(pycolmap, folder, len(photos))
    found = {_number(image): image for image in model.images.values()} if model else {}
    if lost := [name for number, name in enumerate(names) if number not in found]:
        raise InputError(
            f"No camera was found for {', '.join(lost)}: too little of the view is in the other "
            "photos, or all are from one spot. Take photos a step or two apart."
        )
    views = [_view(photo, found[number], side) for number, photo in enumerate(photos)]
    points = np.array([point.xyz for point in model.points3D.values()])
    depths = [poses.transform(poses.invert(view.pose), points)[:, 2] for view in views]
    return views, float(np.median(np.abs(depths)))


def _number(image: Any) -> int:
    return int(Path(image.name).stem)


def _placed(photo: Photo, side: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """The size and corner of a photo in a square, where upright and level ones share a camera."""
    height, width = photo.rgb.shape[:2]
    width, height = (round(each * side / max(width, height)) for each in (width, height))
    return (width, height), ((side - width) // 2, (side - height) // 2)


def _match(pycolmap: Any, photos: Sequence[Photo], side: int, folder: Path, threads: int) -> None:
    lenses = [photo.lens for photo in photos]
    for number, photo in enumerate(photos):
        (width, height), (x, y) = _placed(photo, side)
        grey = cv2.resize(cv2.cvtColor(photo.rgb, cv2.COLOR_RGB2GRAY), (width, height))
        square = np.pad(grey, ((y, side - height - y), (x, side - width - x)), "edge")
        path = folder / "images" / str(lenses.index(photo.lens)) / f"{number:03}.pgm"
        path.parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(path), square)
    database, cpu = folder / "matches.db", pycolmap.Device.cpu
    pycolmap.extract_features(
        database,
        folder / "images",
        camera_mode=pycolmap.CameraMode.PER_FOLDER,
        reader_options={"camera_model": "SIMPLE_PINHOLE", "default_focal_length_factor": 1.0},
        extraction_options={
            "num_threads": 1,  # more would number the images by chance
            "sift": {"max_num_features": FEATURES, "peak_threshold": 0.003},
        },
        device=cpu,
    )
    pycolmap.match_exhaustive(
        database,
        matching_options={"num_threads": threads},
        verification_options={"ransac": {"random_seed": 0, "max_error": 2.0}},
        device=cpu,
    )


def _matched_pixels(pycolmap: Any, path: Path) -> dict[tuple[int, int], Array]:
    """(2, N, 2) for each pair of photos that overlap."""
    pairs = {}
    with pycolmap.Database.open(path) as database:
        numbers = {image.image_id: _number(image) for image in database.read_all_images()}
        for pair, geometry in zip(*database.read_two_view_geometries(), strict=True):
            if len(matches := geometry.inlier_matches) >= LEAST_MATCHES:
                a, b = pycolmap.pair_id_to_image_pair(pair)
                pixels = database.read_keypoints(a)[matches[:, 0], :2]
                others = database.read_keypoints(b)[matches[:, 1], :2]
                pairs[numbers[a], numbers[b]] = np.stack([pixels, others])
    return pairs


def _is_a_turn(a: Array, b: Array, side: int) -> bool:
    """Whether a rotation, at some focal length, takes centred pixels `a` to `b`."""
    homography, fits = cv2.findHomography(a, b, cv2.RANSAC, TURN_ERROR_PX)
    if homography is None or fits.mean() < TURN_SHARE:
        return False
    for focal in side * np.geomspace(0.3, 4, 200):
        matrix = np.diag([focal, focal, 1])
        stretch = np.linalg.svd(np.linalg.inv(matrix) @ homography @ matrix, compute_uv=False)
        if stretch[0] / stretch[2] - 1 < np.radians(LEAST_PARALLAX_DEG):
            return True
    return False


def _best_model(pycolmap: Any, folder: Path, count: int) -> Any:
    """A wide first pair is best; narrower ones are tried if that leaves photos out."""
    found: list[Any] = []
    for angle_deg in (8.0, 2.0, LEAST_PARALLAX_DEG):
        options = pycolmap.IncrementalPipelineOptions(
            min_model_size=2, num_threads=1, random_seed=0, extract_colors=False
        )
        options.mapper.init_min_tri_angle, options.mapper.init_min_num_inliers = angle_deg, 50
        options.mapper.init_max_forward_motion, options.mapper.abs_pose_min_num_inliers = 1.0, 15
        options.mapper.filter_min_tri_angle = options.triangulation.min_angle = min(
            angle_deg / 2, 1.5
        )
        options.triangulation.ignore_two_view_tracks = False
        arguments = folder / "matches.db", folder / "images", folder / "models", options
        found += pycolmap.incremental_mapping(*arguments).values()
        if any(model.num_reg_images() == count for model in found):
            break
    return max(found, key=lambda model: model.num_reg_images(), default=None)


def _view(photo: Photo, image: Any, side: int) -> View:
    size, corner = _placed(photo, side)
    focal, *centre = image.camera.params.tolist()
    camera = Camera(*size, focal, focal, *(np.subtract(centre, corner) - 0.5).tolist())
    pose = poses.invert(np.r_[image.cam_from_world().matrix(), [[0, 0, 0, 1]]])
    return View.without_depth(photo.name, photo.rgb, camera.resized(*photo.rgb.shape[1::-1]), pose)
