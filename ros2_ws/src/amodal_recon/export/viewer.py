"""A 3D page, on this computer only, of a scene or of what `replay` wrote."""

import re
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path
from threading import Lock
from typing import Any
from unittest.mock import patch

import numpy as np
import trimesh
import viser
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation
from websockets.asyncio import server

from amodal_recon.errors import InputError
from amodal_recon.export import pictures
from amodal_recon.export.nav2 import read_grid
from amodal_recon.export.ply import read_mesh
from amodal_recon.export.scene_folder import SPLATS, TRAJECTORY, read_path, read_scene
from amodal_recon.geometry.meshes import Mesh
from amodal_recon.jit import Array
from amodal_recon.mapping.grids import NAMES
from amodal_recon.mapping.volume import State
from amodal_recon.scenes.scene import Scene
from amodal_recon.scenes.splats.model import Splats

HOST = "127.0.0.1"
OWN_PAGE = re.compile(r"http://(127\.0\.0\.1|localhost)(:\d+)?")
MOST_FACES = 2_000_000  # 60 MB for the browser
BLUR = 0.25  # pixels squared
TINTS = {State.FITTED: pictures.FITTED, State.PREDICTED: pictures.PREDICTED}


class Viewer:
    """Serves until `stop`. A port that is taken gives way to the next."""

    def __init__(self, folder: Path, port: int) -> None:
        if not (folder / "mesh.ply").is_file():
            raise InputError(f"{folder} holds no mesh.ply: give the output of scene or replay.")
        scene = read_scene(folder) if (folder / SPLATS).exists() else None
        mesh = read_mesh(folder / "mesh.ply").coarsened(MOST_FACES)
        places = read_path(folder / TRAJECTORY)[1]
        grids = {name: read_grid(folder, name) for name in (() if scene else NAMES)}
        # Browsers draw in float32.
        self._origin = scene.origin if scene else np.rint(places[0, :3, 3]) * (1, 1, 0)
        # viser has no option for this, and any site in the user's browser could read the scene.
        guarded = patch.object(server, "serve", partial(server.serve, origins=[OWN_PAGE]))
        with redirect_stdout(StringIO()), guarded:
            self._server = viser.ViserServer(HOST, port, "amodal_recon", verbose=False)
        # Without its button, a client could still ask for a public tunnel.
        self._server.request_share_url = lambda *_, **__: None
        self.url = f"http://{HOST}:{self._server.get_port()}"
        self._server.gui.configure_theme(
            show_share_button=False, show_logo=False, dark_mode=bool(scene)
        )
        self._server.scene.set_up_direction("+z")
        if scene:
            self._add_scene(scene)
            self._add_surface("mesh", mesh, mesh.faces, mesh.colours, is_shown=False)
        else:
            self._add_map(mesh, places[:, :3, 3] - self._origin, grids)

    def stop(self) -> None:
        with redirect_stdout(StringIO()):
            self._server.stop()

    def _switch(self, label: str, handles: Sequence[Any], is_shown: bool = True) -> None:
        box = self._server.gui.add_checkbox(label, is_shown)

        def apply(_: object = None) -> None:
            for handle in handles:
                handle.visible = box.value

        box.on_update(apply)
        apply()

    def _start_at(self, position: Array, target: Array, fov_rad: float) -> None:
        def place(client: viser.ClientHandle) -> None:
            client.camera.position, client.camera.fov = position, fov_rad
            client.camera.look_at = target

        self._server.on_client_connect(place)

    def _add_scene(self, scene: Scene) -> None:
        camera, ahead, places = scene.camera, scene.depth_ahead(), scene.local(scene.poses)
        fov_rad = 2 * np.arctan(camera.height / 2 / camera.fy)
        self._switch("splats", [self._server.scene.add_frame("/splats", show_axes=False)])
        if scene.clips:
            self._add_times(scene)
        else:
            self._add_splats("/splats/static", scene, scene.splats)
        frusta = [
            self._server.scene.add_camera_frustum(
                f"/cameras/{number}",
                fov_rad,
                camera.width / camera.height,
                scale=ahead / 40,
                thickness=ahead / 1500,
                color=pictures.TRACK,
                wxyz=np.roll(Rotation.from_matrix(pose[:3, :3]).as_quat(), 1),
                position=pose[:3, 3],
            )
            for number, pose in enumerate(places)
        ]
        self._switch("cameras", frusta)
        forward, position = places[len(places) // 2, :3, 2:].T
        back = 0.25 * ahead * (forward - (0, 0, 0.3))
        self._start_at(position - back, position + ahead * forward, fov_rad)

    def _add_times(self, scene: Scene) -> None:
        """Only what moves is sent again, until the time leaves a clip."""
        frames = [(clip, i) for clip in scene.clips for i in range(len(clip.stamps_s) - 1)]
        frames.append((scene.clips[-1], -1))
        slider, lock = self._server.gui.add_slider("time, frame", 0, len(frames) - 1, 1, 0), Lock()
        shown: dict[str, Any] = {}

        def show(_: object = None) -> None:
            with lock:
                clip, frame = frames[int(slider.value)]
                if shown.get("clip") is not clip:
                    self._add_splats("/splats/static", scene, clip.static)
                if handle := shown.pop("moving", None):
                    handle.remove()
                if clip.moving and len(clip.moving[frame].means):
                    shown["moving"] = self._add_splats("/splats/moving", scene, clip.moving[frame])
                shown["clip"] = clip

        slider.on_update(show)
        show()

    def _add_splats(self, name: str, scene: Scene, splats: Splats) -> Any:
        splats = splats.to("cpu")
        turns = Rotation.from_quat(splats.quaternions.roll(-1, 1).numpy()).as_matrix()
        axes = turns * splats.log_scales.exp().numpy()[:, None]
        # They were fitted with this blur, and without it have cracks on a finer screen.
        pixel = cKDTree(scene.local(scene.poses)[:, :3, 3]).query(splats.means)[0] / scene.focal_px
        return self._server.scene.add_gaussian_splats(
            name,
            splats.means.numpy(),
            axes @ axes.swapaxes(1, 2) + BLUR * pixel[:, None, None] ** 2 * np.eye(3),
            splats.colours() / 255,
            splats.logits.sigmoid().numpy()[:, None],
        )

    def _add_surface(
        self, label: str, mesh: Mesh, faces: Array, colours: Array, is_shown: bool
    ) -> None:
        handles = []
        if len(faces):
            used = np.bincount(faces.ravel(), minlength=len(colours)) > 0
            faces = (np.cumsum(used) - 1)[faces]
            linear = (255 * (colours[used] / 255) ** 2.2).astype(np.uint8)  # as glTF has them
            part = trimesh.Trimesh(
                mesh.vertices_m[used] - self._origin,
                np.r_[faces, faces[:, ::-1]],
                vertex_colors=linear,
                process=False,
            )
            handles.append(self._server.scene.add_mesh_trimesh(f"/{label}", part))
        self._switch(label, handles, is_shown)

    def _add_map(
        self, mesh: Mesh, track: Array, grids: dict[str, tuple[Array, Array, float]]
    ) -> None:
        sources = mesh.sources[mesh.faces].max(axis=1)
        for source in (State.OBSERVED, *TINTS):
            colours = np.broadcast_to(TINTS.get(source, mesh.colours), mesh.colours.shape)
            self._add_surface(
                source.name.lower(), mesh, mesh.faces[sources == source], colours, True
            )
        points = np.r_[mesh.vertices_m[::16] - self._origin, track]
        low, high = np.quantile(points, (0.01, 0.99), axis=0)
        for layer, (name, (grey, corner_m, cell_m)) in enumerate(grids.items()):
            width_m, height_m = cell_m * np.array(grey.shape[::-1])
            middle = np.r_[
                corner_m + np.array([width_m, height_m]) / 2, low[2] - 0.1 + 0.02 * layer
            ]
            image = np.dstack([grey[::-1]] * 3)  # its first row is drawn at the lowest y
            handle = self._server.scene.add_image(
                f"/{name}", image, width_m, height_m, format="png", position=middle - self._origin
            )
            self._switch(name, [handle], name == "completed_map")
        segments = np.stack([track[:-1], track[1:]], axis=1)
        self._switch(
            "path",
            [
                self._server.scene.add_line_segments(
                    "/path", segments, pictures.TRACK, thickness=0.04
                )
            ],
        )
        middle, size = (low + high) / 2, max(np.linalg.norm(high - low), 1)
        self._start_at(middle + size * np.array([-0.3, -0.5, 0.9]), middle, 0.9)
