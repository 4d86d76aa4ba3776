import numpy as np
import pytest

import messages as m
import robots
from amodal_recon.api import InputError
from amodal_recon.geometry import poses
from amodal_recon.live.tile_requests import TileRequest
from amodal_recon.simulation.devices import Lidar
from amodal_recon.surface.map_gaps import Gaps
from waiting import until
from worlds import look, patch, wall_with_door

pytestmark = pytest.mark.usefixtures("ros")


def test_a_wall_between_the_beams_is_completed_and_its_doorway_stays_open(rig):
    fitter = rig.start("surface_fitter", wait=False)
    rig.start("mapper", voxel_size=0.1, robot_height=0.38)
    rig.wait_for(fitter, "surface_fitter")
    seen, completed = rig.watch("map"), rig.watch("completed_map")
    points = look(Lidar(16, 1800, noise_m=0.005), wall_with_door(12.03), (0, 0, 0.25)).points
    mount = m.tf(0, ("base_link", "lidar", poses.from_angles((0, 0, 0.25))))
    scans = [(t, "/points", m.cloud(m.records(points), "lidar", t)) for t in np.arange(1, 15) / 10]
    rig.play([(0, "/tf_static", mount), *robots.motion(base=lambda _: np.eye(4)), *scans])
    wall = np.r_[patch((12.03, 12.04), (0.6, 3)), patch((12.03, 12.04), (-3, -0.6))]
    until(lambda: np.mean(completed.at(wall) == 100) > 0.95, 60)
    until(lambda: rig.value("fits", "surface_fitter") > 2 and not rig.value("tiles waiting"), 60)
    assert np.mean(seen.at(wall) == 100) < 0.1
    assert np.all(completed.at(patch((1, 13), (-0.39, 0.4))) != 100)
    assert fitter.stop() == 0
    until(lambda: "surface fitter does not answer" in rig.said())


def test_a_tile_survives_the_trip_unless_it_is_absurd():
    from amodal_recon.nodes import voxels

    points_m = patch((0, 1), (0, 1)) + 5e6
    normals, is_gap = np.tile([0, 0, 1.0], (len(points_m), 1)), np.arange(len(points_m)) % 2 > 0
    gaps = Gaps(np.array([[0] * 3, [4.8] * 3]) + 5e6, 0.05, points_m, normals, is_gap)
    epoch, back = voxels.to_tile(voxels.from_tile(TileRequest("e", gaps)))
    assert (epoch, back.voxel_m) == ("e", 0.05) and np.array_equal(back.is_gap, is_gap)
    assert np.abs(back.points_m - points_m).max() < 1e-6
    points_m[0] += 60
    with pytest.raises(InputError, match="not a tile"):
        voxels.to_tile(voxels.from_tile(TileRequest("e", gaps)))
