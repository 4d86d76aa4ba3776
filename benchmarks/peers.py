"""What a user of each peer would run in place of a command: peers.py JOB INPUT OUTPUT.

They get our reader of bags, with its threads, so that they too decode beside their work.
"""

import sys

import numpy as np


def _frames(bag):
    from amodal_recon.recordings.opening import open_recording, read_ahead
    from amodal_recon.settings import Settings

    with open_recording(bag, Settings()) as recording, read_ahead(recording.frames()) as frames:
        yield from frames


def tsdf(bag, output):
    """A coloured mesh alone: no free space, grids or completion."""
    import open3d as o3d

    tensor, image = o3d.core.Tensor, o3d.t.geometry.Image
    kinds = (o3d.core.float32, o3d.core.uint16, o3d.core.uint16)
    grid = o3d.t.geometry.VoxelBlockGrid(("tsdf", "weight", "color"), kinds, (1, 1, 3), 0.05, 8)
    for frame in _frames(bag):
        depth, matrix = image(tensor(frame.depth.view(np.uint16))), tensor(frame.camera.matrix)
        view = matrix, tensor(np.linalg.inv(frame.pose)), 1 / frame.metres_per_unit, 5.0, 4.0
        blocks = grid.compute_unique_block_coordinates(depth, *view)
        grid.integrate(blocks, depth, image(tensor(frame.colour.rgb)), matrix, *view)
    o3d.t.io.write_triangle_mesh(f"{output}/mesh.ply", grid.extract_triangle_mesh(0))


def octree(bag, output):
    """Occupancy alone, with our default voxel and range."""
    import octomap

    tree = octomap.OcTree(0.05)
    for frame in _frames(bag):
        points = frame.points[np.isfinite(frame.points[:, 0])] @ frame.pose[:3, :3].T
        tree.insertPointCloud(points + frame.pose[:3, 3], frame.pose[:3, 3].copy(), 20.0)
    tree.writeBinary(f"{output}/map.bt".encode())


def poisson(cloud, output):
    """With cells of about 10 cm."""
    import open3d as o3d

    points = o3d.io.read_point_cloud(cloud)
    points.estimate_normals(o3d.geometry.KDTreeSearchParamKNN(16))
    points.orient_normals_to_align_with_direction()
    depth = round(np.log2(np.ptp(points.points, axis=0).max() / 0.1))
    mesh, _ = o3d.geometry.TriangleMesh.create_from_point_cloud_poisson(points, depth=depth)
    o3d.io.write_triangle_mesh(f"{output}/mesh.ply", mesh)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
