from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation
from skimage.metrics import structural_similarity

from amodal_recon.geometry import poses
from amodal_recon.priors.flow import FlowTracker, dis_flow
from amodal_recon.priors.global_alignment import PointMap, cameras_and_depths
from amodal_recon.priors.stereo import with_stereo_depth
from amodal_recon.priors.views import View
from amodal_recon.priors.visual_odometry import locate
from amodal_recon.priors.warping import warp
from amodal_recon.recordings.photos import Photo
from amodal_recon.scenes.d2t.depth_alignment import with_aligned_depth
from amodal_recon.scenes.keyframes import Keyframes, frame_view
from amodal_recon.scenes.pastel.panorama import Panorama
from amodal_recon.scenes.pastel.scaffold import build_scaffold
from amodal_recon.scenes.pastel.skinning import Skin
from amodal_recon.scenes.splats.losses import _Ssim
from amodal_recon.scenes.splats.model import Splats
from amodal_recon.sensors.frames import Jump
from amodal_recon.simulation.films import Stage, camera_pose
from filming import SMALL, walk


@pytest.fixture(scope="module")
def frames():
    return [frame for frame, _ in walk(3, step_m=0.4, walkers=0)[1]]


@pytest.fixture(scope="module")
def views(frames):
    return [frame_view(frame, 10**6) for frame in frames]


def blind(view):
    return View.without_depth(view.name, view.rgb, view.camera, view.pose)


def test_ssim_and_its_gradient(rng):
    x, y = torch.tensor(np.pad(rng.random((2, 1, 20, 20), "f4"), [(0, 0)] * 2 + [(11, 11)] * 2))
    options = {"gaussian_weights": True, "use_sample_covariance": False, "data_range": 1}
    theirs = structural_similarity(x[0].numpy(), y[0].numpy(), full=True, **options)[1].mean()
    assert _Ssim.apply(x, y).item() == pytest.approx(theirs, abs=1e-4)
    (slope,) = torch.autograd.grad(_Ssim.apply(x.requires_grad_(), y), x)
    way = 0.003 * (y - x).detach()
    change = _Ssim.apply(x.detach() + way, y) - _Ssim.apply(x.detach() - way, y)
    assert change.item() == pytest.approx(2 * (slope * way).sum().item(), rel=0.02)


def test_a_warp_shows_the_other_view_with_holes_where_that_sees_behind():
    rgb = np.dstack([np.tile(np.arange(128, dtype=np.uint8), (96, 1))] * 3)
    view = View.without_depth("", rgb, SMALL, np.eye(4))
    view.depth[:], view.depth[:, 50:70] = 4, 1
    warped = warp(view, SMALL, poses.from_angles((20 / SMALL.fx, 0, 0)))
    columns = warped.rgb[40, :, 0].astype(int)
    assert np.abs(columns[32:48] - np.arange(52, 68)).max() <= 1  # the near one wins
    assert np.abs(columns[70:120] - np.arange(75, 125)).max() <= 1
    assert np.isnan(warped.depth[40, 52:63]).all()


def test_stereo_is_right_where_it_is_sure(views):
    found = with_stereo_depth(list(map(blind, views)), 3.0, 2, lambda *_: None)[1]
    errors = 0.4 * SMALL.fx * np.abs(1 / found.depth - 1 / views[1].depth)[found.confidence > 0]
    assert len(errors) > 0.7 * found.depth.size and np.nanquantile(errors, 0.9) < 1


def test_depth_alignment_finds_the_scale_and_ignores_what_is_unsure(views):
    truth = np.nan_to_num(views[0].depth, nan=3)
    coarse = replace(views[0], depth=truth.copy(), confidence=np.ones_like(truth))
    coarse.depth[:30], coarse.confidence[:30] = 99, 0
    assert np.allclose(with_aligned_depth(coarse, 7 / truth + 2).depth, truth, rtol=1e-3)


def test_point_maps_in_their_own_frames_and_scales_are_joined(views, rng):
    def seen_from(view, other, scale):
        points = scale * poses.transform(poses.invert(view.pose) @ other.pose, other.points())
        points[rng.random(points.shape[:2]) < 0.05] *= 1.5
        return PointMap(np.nan_to_num(points), other.confidence)

    pairs = [(0, 1, 1.0), (1, 0, 3.0), (1, 2, 0.2), (2, 1, 7.0), (2, 0, 0.5)]
    predictions = [{k: seen_from(views[i], views[k], s) for k in (i, j)} for i, j, s in pairs]
    found = cameras_and_depths([Photo("", v.rgb, (128, 96)) for v in views], predictions)
    scale = np.nanmedian(views[0].depth / found[0].depth)
    ours, true = (poses.invert(each[0].pose) @ each[2].pose for each in (found, views))
    assert found[0].camera.fx == pytest.approx(SMALL.fx, rel=0.01)
    assert np.allclose(ours[:3] * (1, 1, 1, scale), true[:3], atol=0.03)


def test_keyframes_are_spread_and_sharp_and_follow_a_jump(frames):
    keyframes, sharp = Keyframes(5), frames[0]
    blurred = replace(sharp.colour, rgb=cv2.blur(sharp.colour.rgb, (7, 7)))
    for i in range(100):
        colour = sharp.colour if i % 2 else blurred
        keyframes.add(replace(sharp, stamp_s=i, pose=camera_pose(i / 25), colour=colour))
    kept = np.array([frame.stamp_s for frame in keyframes.frames])
    assert (
        len(kept) == 5 and np.all(kept[:-1] % 2) and np.diff(kept).min() > 8 and np.ptp(kept) > 70
    )
    keyframes.add(Jump(0, poses.from_angles((0, 0, 9)), np.zeros(3), new_frame=True))
    assert all(frame.pose[2, 3] > 10 < frame.colour.pose[2, 3] for frame in keyframes.frames)


@pytest.mark.parametrize(("step_m", "yaw"), [(0.06, -0.01), (0, 0.03), (0, 0)], ids=str)
def test_the_camera_is_followed_past_moving_things(step_m, yaw):
    stage, camera = Stage(1), SMALL.resized(192, 144)
    truth = np.array([camera_pose(step_m * i, yaw * i) for i in range(8)])
    rgbs = [stage.shoot(camera, pose, i / 10)[0].colour.rgb for i, pose in enumerate(truth)]
    views = [View.without_depth("", rgb, camera, np.eye(4)) for rgb in rgbs]
    last = locate(views, FlowTracker(rgbs, dis_flow), False, True, lambda *_: None)[-1]
    true = poses.invert(truth[0]) @ truth[-1]
    assert np.degrees(poses.turn_rad(poses.invert(true) @ last.pose)) < 1
    assert np.allclose(last.position / last.typical_depth, true[:3, 3] / 4, atol=0.03)


def test_the_scaffold_moves_splats_rigidly_between_frames_and_through_occlusion(rng):
    def pose(frame):
        return poses.from_angles((0.1 * frame, 0, 0.02 * frame), 0.1 * frame, 0.05 * frame)

    rest, visible = rng.uniform(-0.3, 0.3, (400, 3)), np.ones((5, 400), bool)
    curves = np.array([poses.transform(pose(frame), rest) for frame in range(5)])
    visible[2:, :100], curves[2:, :100] = False, 9
    scaffold = build_scaffold(curves, visible, np.full(400, 0.1))
    assert 100 < len(scaffold.units) < 400 and np.abs(scaffold.positions).max() < 1
    points = rng.uniform(-0.25, 0.25, (50, 3))
    means = torch.tensor(poses.transform(pose(1), points), dtype=torch.float32)
    splats = Splats(means, torch.eye(4)[[0] * 50], means, means[:, 0], means[:, None])
    skin = Skin(splats, scaffold, 1)
    assert torch.allclose(skin.at(1).means, means, atol=1e-5)
    moved, turn = skin.at(2.5), Rotation.from_matrix((pose(2.5) @ poses.invert(pose(1)))[:3, :3])
    assert np.abs(moved.means.numpy() - poses.transform(pose(2.5), points)).mean() < 0.005
    errors = (Rotation.from_quat(moved.quaternions.roll(-1, 1).numpy()) * turn.inv()).magnitude()
    assert np.median(errors) < 0.25 * turn.magnitude()


def test_paths_lead_outwards_from_the_cameras_that_saw_furthest():
    stage, yaws = Stage(0, walkers=0), (-0.4, 0, 0.4)
    views = [frame_view(stage.shoot(SMALL, camera_pose(0, yaw))[0], 10**6) for yaw in yaws]
    panorama = Panorama(views)
    left, _, _, _, right, *_ = paths = panorama.paths()
    assert len(paths) == 8 and (left.frame, right.frame) == (2, 0)
    ahead = [np.arctan2(*path.poses[-1, 1::-1, 2]) for path in (left, right)]
    assert ahead[0] > 0.5 and ahead[1] < -0.5
    places_m = np.concatenate([path.poses[:, :3, 3] for path in paths])
    assert stage.static.distance_m(places_m, 1).min() > 0.2
