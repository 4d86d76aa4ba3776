import shutil

import cv2
import numpy as np
import pytest
from plyfile import PlyData

from amodal_recon import api
from amodal_recon.api import InputError, VideoSettings
from amodal_recon.export import renders
from amodal_recon.export.ply import read_mesh
from amodal_recon.files import read_arrays, write_arrays
from amodal_recon.scene_pipeline.footage import read_footage
from amodal_recon.scenes.pastel import clips
from amodal_recon.simulation.films import camera_pose
from filming import SMALL, Interruption, interrupt_at, walk, write_folder, write_video

QUICK = VideoSettings(priors="classical", steps_a_frame=3)


def test_an_rgbd_video_is_seen_between_frames_from_elsewhere_and_without_what_moved(tmp_path):
    stage, shots = walk(15)
    (frames, masks), out = zip(*shots[::2], strict=True), tmp_path / "scene"
    run = write_folder(tmp_path / "run", frames)
    with pytest.raises(Interruption):
        api.scene4d(run, out, QUICK, interrupt_at("Looking beyond the frames"))
    stages = set()
    report = api.scene4d(run, out, QUICK, lambda stage, *_: stages.add(stage))
    assert "Fitting all" in stages and not stages & {"Finding depth", "Fitting what stands still"}
    assert report.is_metric and report.priors["poses"] == "given" and min(report.psnr) > 27
    found = np.array([cv2.imread(str(file), 0) > 0 for file in sorted(out.glob("moving/*"))])
    assert found[np.array(masks)].mean() > 0.95 and found[~np.array(masks)].mean() < 0.15
    assert np.mean(stage.static.distance_m(read_mesh(out / "mesh.ply").vertices_m, 1) > 0.1) < 0.01

    scene, (between, mask) = api.load_scene(out), shots[7]
    now, before = (
        cv2.PSNR(scene.render(between.pose, stamp_s=100 + t)[mask], between.colour.rgb[mask])
        for t in (0.7, 0.6)
    )
    assert now > before + 3
    aside = stage.shoot(SMALL, camera_pose(0.8, 0.1), 0.8)[0]
    rendered = scene.render(aside.pose, stamp_s=100.8)
    assert np.mean(rendered.max(axis=2) < 8) < 0.01 and cv2.PSNR(rendered, aside.colour.rgb) > 20

    api.splats(out, tmp_path / "frame.ply", 2.5)
    assert len(PlyData.read(tmp_path / "frame.ply")["vertex"]) > len(scene.splats.means)
    arrays, facts = read_arrays(file := out / "motion.safetensors", "motion", 1)
    arrays["0.0.neighbours"][3] = 10**6
    write_arrays(file, "motion", 1, arrays, facts)
    with pytest.raises(InputError, match="damaged"):
        api.load_scene(out)


def test_a_video_file_in_which_nothing_moves_gives_a_static_scene(tmp_path, monkeypatch):
    monkeypatch.setattr(clips, "LONGEST", 3)
    monkeypatch.setattr(renders, "VIDEO_S", 0.2)
    rgbs = [frame.colour.rgb for frame, _ in walk(6, walkers=0)[1]]
    report = api.scene4d(write_video(tmp_path / "A.AVI", rgbs), tmp_path / "scene", QUICK)
    scene = api.load_scene(tmp_path / "scene")
    assert "static" in report.notices[-1] and not report.is_metric and min(report.psnr) > 27
    assert np.allclose(scene.stamps_s, np.arange(6) / 10)
    assert [clip.moving for clip in scene.clips] == [[], []]
    (file,) = api.render(tmp_path / "scene", tmp_path / "film", fly_through=True)
    assert cv2.PSNR(cv2.VideoCapture(str(file)).read()[1][..., ::-1].copy(), rgbs[0]) > 25


def test_what_came_with_the_frames_is_used(tmp_path):
    frames, masks = zip(*walk(5)[1], strict=True)
    folder = write_folder(tmp_path, frames, posed=False)
    (folder / "Masks").mkdir()
    for i, mask in enumerate(masks):
        cv2.imwrite(str(folder / f"Masks/{i:03}.png"), mask.astype(np.uint8))
    footage = read_footage(folder, VideoSettings(start=0.05), lambda *_: None)
    assert footage.is_sensed and not footage.world and np.array_equal(footage.masks, masks[1:])
    for name in ("depth.txt", "rgb.txt"):
        (folder / name).unlink()
        footage = read_footage(folder, QUICK, lambda *_: None)
        assert footage.has_camera and not footage.is_sensed and len(footage.masks) == 5
    shutil.copy(folder / "rgb/000.png", folder / "rgb/009.png")
    with pytest.raises(InputError, match="5 masks for 6 frames"):
        read_footage(folder, QUICK, lambda *_: None)


def test_videos_that_give_no_scene_are_explained(tmp_path):
    one, other = ([frame.colour.rgb for frame, _ in walk(4, seed)[1]] for seed in (0, 5))
    blank = [np.full_like(one[0], 90)]
    for rgbs, cause in (
        (one + [rgb[::-1] for rgb in other], r"from frame 4 \(0.30 s\) to frame 5.*a cut"),
        (one + 3 * blank, "too little texture.*frame 5"),
        (one[:2], "4 colour frames or more, and there are 2"),
        (601 * blank, "over 600 frames"),
    ):
        with pytest.raises(InputError, match=cause):
            api.scene4d(write_video(tmp_path / "v.avi", rgbs), tmp_path / "out", QUICK)
    data = write_video(tmp_path / "v.avi", 5 * one).read_bytes()
    for size, cause in ((len(data) // 2, r"cut short after frame \d+ of 20"), (99, "cut short or")):
        (tmp_path / "v.avi").write_bytes(data[:size])
        with pytest.raises(InputError, match=cause):
            api.scene4d(tmp_path / "v.avi", tmp_path / "out", QUICK)
    assert not (tmp_path / "out").exists()
