import json

import numpy as np
import pytest

import messages as m
from amodal_recon import api
from filming import SMALL, walk
from waiting import until

pytestmark = pytest.mark.usefixtures("ros")


def drive(frames):
    info = m.camera_info(SMALL, "camera_optical")
    entries = [(0.0, f"/camera/{name}/camera_info", info) for name in ("depth", "color")]
    for frame, t in zip(frames, 0.5 + np.arange(len(frames)) / 4, strict=True):
        for name, image, encoding in (
            ("color", frame.colour.rgb, "rgb8"),
            ("depth", frame.depth, "16UC1"),
        ):
            entries.append(
                (t, f"/camera/{name}/image_raw", m.image(image, encoding, "camera_optical", t))
            )
        entries += [
            (s, "/tf", m.tf(s, ("odom", "camera_optical", frame.pose)))
            for s in (t - 0.01, t + 0.01)
        ]
    return entries


def test_scenes_are_built_on_request_and_their_surface_joins_the_map(rig, tmp_path):
    from std_msgs.msg import String

    quick = {"steps": 6, "steps_a_frame": 1, "splats": 8000, "priors": "classical"}
    out, saved = tmp_path / "scene", tmp_path / "map"
    builder = rig.start(
        "scene_builder", wait=False, scene_path=str(out), keyframes=3, frames=4, **quick
    )
    rig.start("mapper", max_range=3, save_path=str(saved))
    rig.wait_for(builder, "scene_builder")
    heard = rig.listen(String, "/amodal/scene_progress")

    def outcome(service, cancel=False):
        heard.clear()
        assert rig.call(service).success
        if cancel:
            assert "being built" in rig.call(service).message and rig.call("cancel_scene").success
        until(lambda: heard and json.loads(heard[-1].data)["state"] != "building", 240)
        return json.loads(heard[-1].data)

    assert "Only 0 keyframes" in rig.call("build_scene").message
    stage, shots = walk(12, step_m=0.08, walkers=0)
    rig.play(drive([frame for frame, _ in shots]))
    until(lambda: rig.value("recent frames", "scene_builder") == 4)
    assert outcome("build_scene", cancel=True)["state"] == "cancelled"
    assert outcome("build_scene")["state"] == "done" and len(heard) > 3
    scene = api.load_scene(out)
    assert scene.frame == "odom" and len(scene.poses) == 3

    def fitted_m():
        assert rig.call("save_map").success
        surfels = api.load_volume(saved).surfels()
        return surfels.points_m[surfels.sources == api.State.FITTED]

    until(lambda: len(fitted_m()) > 2000)
    assert np.quantile(stage.static.distance_m(fitted_m(), 1), 0.9) < 0.08
    assert outcome("build_scene4d")["state"] == "done"
    assert len(api.load_scene(out).poses) == 4 and not (out / "sparse").exists()
    assert builder.stop() == 0
