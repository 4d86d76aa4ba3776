import json

import cv2
import numpy as np
import pillow_heif
import pytest
from PIL import Image
from plyfile import PlyData
from scipy.spatial import procrustes

from amodal_recon import api
from amodal_recon.api import InputError, SceneSettings
from amodal_recon.export.ply import read_mesh
from amodal_recon.geometry import poses
from amodal_recon.geometry.cameras import Camera
from amodal_recon.recordings.photos import read_photo
from amodal_recon.simulation.films import Stage, camera_pose
from filming import Interruption, interrupt_at, walk, write_folder

CAMERA = Camera.with_view(320, 240, 60)
QUICK = {"priors": "classical", "steps": 16, "splats": 15_000}
PLACES = [camera_pose(-0.5, 0.1), camera_pose(0, 0, z_m=1.3), camera_pose(0.6, -0.15)]


def photo(pose, seed=0):
    return Stage(seed, walkers=0).shoot(CAMERA, pose)[0].colour.rgb


def folder_of(folder, *rgbs):
    folder.mkdir()
    for number, rgb in enumerate(rgbs):
        Image.fromarray(rgb).save(folder / f"{number}.png")
    return folder


def test_phone_photos_give_a_scene_that_shows_a_new_view(tmp_path):
    pycolmap = pytest.importorskip("pycolmap")
    first, second, third = (Image.fromarray(photo(pose)) for pose in PLACES)
    photos, out, exif = folder_of(tmp_path / "my photos"), tmp_path / "scene", Image.Exif()
    exif[0x0112] = 6
    first.save(photos / "IMG 8.PNG")
    second.rotate(90, expand=True).save(photos / "IMG 9.JPG", exif=exif, quality=98)
    third.resize((1280, 960), Image.Resampling.LANCZOS).save(photos / "IMG 10.jpeg", quality=95)
    for stray in ("Thumbs.db", "._IMG 8.PNG"):
        (photos / stray).write_text("stray")
    report = api.scene(photos, out, SceneSettings(**QUICK, megapixels=0.0768))
    assert report.views == ["IMG 8.PNG", "IMG 9.JPG", "IMG 10.jpeg"] and not report.is_metric
    assert "classical" in json.loads((out / "report.json").read_text())["priors"]["geometry"]

    scene, truth = api.load_scene(out), np.array(PLACES)
    assert scene.camera.shape == CAMERA.shape and scene.camera.fx == pytest.approx(CAMERA.fx, 0.1)
    assert procrustes(truth[:, :3, 3], scene.poses[:, :3, 3])[2] < 1e-3
    assert np.all(scene.poses[:, 2, 1] < -0.9)  # z is up
    model = pycolmap.Reconstruction(out / "sparse/0")
    image = model.find_image_with_name("IMG 10.jpeg")
    assert np.allclose(image.projection_center(), scene.poses[2, :3, 3], atol=1e-5)
    assert image.camera.width == 1280 and model.num_points3D() > 1000
    assert len(PlyData.read(out / "splats.ply")["vertex"].properties) == 62

    wanted, psnrs = photo(camera_pose(-0.25, 0.05, z_m=1.25)), []
    rows = poses.to_rows(scene.poses[:2])
    rough = poses.to_rows(poses.blend(rows[:1], rows[1:], np.array([0.3])))
    rough[:, 2] += 0.08
    np.savetxt(tmp_path / "poses.txt", np.c_[0, rough], delimiter=",")
    for images in (None, folder_of(tmp_path / "wanted", wanted)):
        (file,) = api.render(out, tmp_path / "renders", None, tmp_path / "poses.txt", images)
        psnrs.append(cv2.PSNR(np.array(Image.open(file)), wanted))
    assert psnrs[1] > max(27, psnrs[0] + 2)
    with pytest.raises(InputError, match="would replace the images"):
        api.render(out, images, align_to=images)
    with pytest.raises(InputError, match="not placed in a map's frame"):
        api.replay("any", tmp_path / "map", scene=out)


@pytest.mark.parametrize(
    ("rgbs", "cause"),
    [
        (lambda: [photo(PLACES[0])], r"3 to 40 photos.*has 1 \(0.png\)"),
        (lambda: [*map(photo, PLACES[:2]), photo(PLACES[2], 7)], "No overlap.*2.png and 0.png"),
        (lambda: [photo(camera_pose(0, yaw)) for yaw in (0, 0.2, 0.4)], "2.png were all.*one spot"),
    ],
    ids=["one", "apart", "turned"],
)
def test_photos_that_give_no_scene_are_named(tmp_path, rgbs, cause):
    pytest.importorskip("pycolmap")
    with pytest.raises(InputError, match=cause):
        api.scene(folder_of(tmp_path / "in", *rgbs()), tmp_path / "out", SceneSettings(**QUICK))
    assert not (tmp_path / "out").exists()


def test_photo_files_of_all_kinds(tmp_path):
    rgb = photo(PLACES[0])
    pillow_heif.from_pillow(Image.fromarray(rgb)).save(tmp_path / "a.HEIC", quality=95)
    cv2.imwrite(str(tmp_path / "b.tif"), rgb[..., ::-1].astype(np.uint16) * 257)
    for name in ("a.HEIC", "b.tif"):
        assert cv2.PSNR(read_photo(tmp_path / name, 10**6).rgb, rgb) > 35
    (tmp_path / "c.jpg").write_bytes(cv2.imencode(".jpg", rgb)[1].tobytes()[:3000])
    with pytest.raises(InputError, match=r"c\.jpg is damaged"):
        read_photo(tmp_path / "c.jpg", 10**6)


def test_a_run_far_from_the_origin_is_metric_resumes_and_joins_a_map(tmp_path):
    stage, shots = walk(7, step_m=0.2, walkers=0)
    run = write_folder(tmp_path / "run", [frame for frame, _ in shots], offset_m=5e5)
    settings, out = SceneSettings(**QUICK, keyframes=3), tmp_path / "scene"
    api.scene(run, tmp_path / "whole", settings)
    with pytest.raises(Interruption):
        api.scene(run, out, settings, interrupt_at("Fitting, fine"))
    stages = set()
    report = api.scene(run, out, settings, lambda stage, *_: stages.add(stage))
    assert "resumed" in report.notices[-1] and "Fitting, coarse" not in stages
    assert (out / "splats.ply").read_bytes() == (tmp_path / "whole/splats.ply").read_bytes()
    assert report.is_metric and min(report.psnr) > 28 and not (out / "checkpoint").exists()
    mesh = read_mesh(out / "mesh.ply")
    assert np.quantile(stage.static.distance_m(mesh.vertices_m - (5e5, 5e5, 0), 1), 0.9) < 0.05

    near = api.Settings(max_range=3, completer="none")
    assert api.replay(run, tmp_path / "map", near, scene=out).surface_m2["fitted"] > 5
    for taken in (run, tmp_path / "map"):
        with pytest.raises(InputError, match=r"holds the input|would be lost"):
            api.scene(run, taken, settings)
    data = (out / "splats.ply").read_bytes()
    for spoilt, cause in (
        (data[:-99], "cut short"),
        (data.replace(b'n": 1', b'n": 9', 1), "newer"),
    ):
        (out / "splats.ply").write_bytes(spoilt)
        with pytest.raises(InputError, match=cause):
            api.load_scene(out)
