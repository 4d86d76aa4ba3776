"""A video's cameras, and sparse depth, from the tracks of corners that stand still."""

from collections.abc import Sequence
from dataclasses import replace

import cv2
import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.geometry import poses
from amodal_recon.jit import Array
from amodal_recon.priors.bundle import Bundle, Sightings
from amodal_recon.priors.flow import Tracker, at_pixels, grey
from amodal_recon.priors.views import View
from amodal_recon.progress import Advance

EVERY, REACH = 4, 12  # frames between anchors; and that a track is followed each way
CORNERS, LEAST_TRACKS = 500, 15
WINDOW, LOCAL_STEPS, WHOLE_STEPS = 5, 4, 20
USUAL_NEARNESS, GROUND = 0.25, 0.8
LOOSE, AT_FIRST, SENSED = 0.5, 6.0, 60.0  # pixels of error that doubling an inverse depth costs
FIRST_ASIDE = 0.2
STATIC_MISFIT = 2.0


def locate(
    views: Sequence[View], tracker: Tracker, has_poses: bool, has_camera: bool, advance: Advance
) -> list[View]:
    """With their cameras; and, where they have no depth, with that of the static tracks.

    Given poses are only nudged. Without them, the first camera is at the origin.
    """
    bundle, seen = _tracks(views, tracker, advance)
    if has_poses:
        bundle.given = bundle.poses.copy()
    else:
        _check_tracked(views, bundle, seen)
        firm = np.maximum(bundle.firmness, AT_FIRST / bundle.expected)
        _follow(start := replace(bundle, firmness=firm, aside=FIRST_ASIDE), seen)
        bundle = replace(start, firmness=bundle.firmness, aside=bundle.aside)
    first_focal = None if has_camera else bundle.focal
    for _ in range(WHOLE_STEPS if len(seen.track) else 0):
        bundle.improve(seen, range(0 if has_poses else 1, len(views)), first_focal)
    seen = seen.take(bundle.misfits(seen)[seen.track] < STATIC_MISFIT)
    return [_located(view, i, bundle, seen.take(seen.frame == i)) for i, view in enumerate(views)]


def _corners(view: View) -> Array:
    apart_px = max(view.camera.shape) / 60
    blurred = cv2.GaussianBlur(grey(view.rgb), (0, 0), 0.8)
    detail = blurred - cv2.blur(blurred.astype(np.float32), (31, 31))
    even = detail / (cv2.blur(np.abs(detail), (31, 31)) + 2)  # or foliage would take them all
    found = cv2.goodFeaturesToTrack(even, CORNERS, 0.002, apart_px, blockSize=5)
    corners = np.empty((0, 2)) if found is None else found[:, 0]
    contrast = cv2.morphologyEx(blurred, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))
    return corners[at_pixels(contrast, corners, 0) >= 6]  # above noise


def _tracks(views: Sequence[View], tracker: Tracker, advance: Advance) -> tuple[Bundle, Sightings]:
    camera, starts, sightings, count = views[0].camera, [], [], 0
    for anchor in sorted({*range(0, len(views), EVERY), len(views) - 1}):
        advance(anchor, len(views))
        corners = _corners(views[anchor])
        frames = range(max(anchor - REACH, 0), min(anchor + REACH + 1, len(views)))
        pixels, visible = tracker(frames, np.c_[np.full(len(corners), anchor), corners], True)
        visible[anchor - frames.start] = False
        frame, track = np.nonzero(visible)
        sightings.append((count + track, frames.start + frame, _centred(views[0], pixels[visible])))
        depths = at_pixels(views[anchor].depth, corners, 0)
        starts.append((np.full(len(corners), anchor), _centred(views[0], corners), depths))
        count += len(corners)
    advance(len(views), len(views))
    anchors, pixels, depths = map(np.concatenate, zip(*starts, strict=True))
    is_sensed = np.isfinite(depths)
    usual = np.median(1 / depths[is_sensed]) if is_sensed.any() else USUAL_NEARNESS
    # Little motion fits a scene and its inside-out twin alike, but ground is nearer lower down.
    slope = 1 + GROUND * pixels[:, 1] / camera.height
    expected = np.where(is_sensed, 1 / depths, usual * slope)
    firmness, places = np.where(is_sensed, SENSED, LOOSE) / expected, [view.pose for view in views]
    bundle = Bundle(anchors, pixels, expected, firmness, expected, np.array(places), camera.fx)
    return bundle, Sightings(*map(np.concatenate, zip(*sightings, strict=True)))


def _centred(view: View, pixels: Array) -> Array:
    """And square."""
    fx, fy, cx, cy = view.camera.intrinsics
    return (pixels - np.array([cx, cy])) * (1, fx / fy)


def _check_tracked(views: Sequence[View], bundle: Bundle, seen: Sightings) -> None:
    """A track reaches a frame from the side of its anchor."""
    gaps = np.where(seen.frame > bundle.anchors[seen.track], seen.frame - 1, seen.frame)
    counts = np.bincount(gaps, minlength=len(views) - 1)
    least = max(LEAST_TRACKS, 0.03 * np.median(counts))
    if not len(lost := np.flatnonzero(counts < least)):
        return
    pair = views[lost[0]], views[lost[0] + 1]
    if blank := [view.name for view in pair if len(_corners(view)) < 3 * LEAST_TRACKS]:
        raise InputError(
            f"There is too little texture to follow the camera by in {' and '.join(blank)}: leave "
            "that part out with --start or --duration, or give --poses."
        )
    raise InputError(
        f"Nothing can be followed from {pair[0].name} to {pair[1].name}, so there is a cut or a "
        "jerk: build each shot by itself, with --start and --duration."
    )


def _follow(bundle: Bundle, seen: Sightings) -> None:
    """Frame by frame, each starting with the motion of the one before."""
    places, anchors = bundle.poses, bundle.anchors[seen.track]
    latest = np.maximum(seen.frame, anchors)
    for frame in range(1, len(places)):
        step = poses.invert(places[max(frame - 2, 0)]) @ places[frame - 1]
        places[frame] = poses.from_rows(poses.to_rows(places[frame - 1] @ step))
        near = seen.take((latest <= frame) & (latest > frame - 2 * WINDOW))
        for _ in range(LOCAL_STEPS if len(near.track) else 0):
            bundle.improve(near, range(max(frame - WINDOW + 1, 1), frame + 1))


def _located(view: View, frame: int, bundle: Bundle, seen: Sightings) -> View:
    zoom = bundle.focal / view.camera.fx
    camera = replace(view.camera, fx=zoom * view.camera.fx, fy=zoom * view.camera.fy)
    if view.confidence.any():
        return replace(view, camera=camera, pose=bundle.poses[frame])
    found = View.without_depth(view.name, view.rgb, camera, bundle.poses[frame])
    pixels = seen.pixels * (1, camera.fy / camera.fx) + (camera.cx, camera.cy)
    u, v = np.rint(pixels).astype(int).clip(0, np.array(camera.shape[::-1]) - 1).T
    found.depth[v, u] = bundle.points(seen)[:, 2] / bundle.nearness[seen.track]
    found.confidence[v, u] = 1
    return found
