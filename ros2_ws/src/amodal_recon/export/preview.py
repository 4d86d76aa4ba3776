"""preview.png: the mesh as observed and as completed, and the grid."""

from pathlib import Path

import cv2
import numpy as np
from scipy.spatial import cKDTree

from amodal_recon.export.pictures import (
    BAR,
    FITTED,
    FOG,
    INK,
    PANEL,
    PAPER,
    PREDICTED,
    TRACK,
    write_png,
    write_text,
)
from amodal_recon.export.rendering import render
from amodal_recon.geometry.meshes import Mesh
from amodal_recon.jit import Array
from amodal_recon.mapping.band import FREE, OCCUPIED, UNKNOWN
from amodal_recon.mapping.grids import Grids
from amodal_recon.mapping.volume import State, Volume

MOST_FACES = 2_000_000  # more than a panel has pixels
CUT_ABOVE_SENSOR_M = 0.7  # what is higher would hide the floor


def write_preview(volume: Volume, mesh: Mesh, grids: Grids, path: Path) -> None:
    mesh, track_m = mesh.coarsened(MOST_FACES), np.array(volume.track)[:, :3]
    colours = mesh.colours.astype(np.float32)
    for source, tint in ((State.FITTED, FITTED), (State.PREDICTED, PREDICTED)):
        heights_m = mesh.vertices_m[mesh.sources == source, 2:]
        if len(heights_m):  # paler at the floor, so that a table top stands out from it
            paleness = 0.55 * np.clip(1 - (heights_m - np.quantile(heights_m, 0.1)) / 0.4, 0, 1)
            colours[mesh.sources == source] = tint + paleness * np.subtract(PAPER, tint)
    nearest = cKDTree(track_m[:, :2]).query(mesh.vertices_m[:, :2], eps=0.2)[1]
    low = mesh.vertices_m[:, 2] < track_m[nearest, 2] + CUT_ABOVE_SENSOR_M
    faces = mesh.faces[low[mesh.faces].all(axis=1)]
    observed = faces[(mesh.sources[faces] == State.OBSERVED).any(axis=1)]
    meshes = render(mesh, [(observed, mesh.colours), (faces, colours)], PANEL, _yaw(mesh, track_m))

    picture = np.full((PANEL + 2 * BAR, 3 * PANEL, 3), 255, np.uint8)
    picture[BAR:-BAR] = np.hstack([*meshes, _grid_panel(grids, track_m)])
    for panel, title in enumerate(("Observed", "Completed", "completed_map")):
        write_text(picture, title, panel * PANEL + 16, 28, 0.7)
    keys = [("predicted", PREDICTED), ("occupied", INK), ("free", PAPER), ("unknown", FOG)]
    for i, (name, colour) in enumerate([*keys, ("path", TRACK)]):
        x, y = 2 * PANEL + 16 + 116 * i, PANEL + BAR + 12
        cv2.rectangle(picture, (x, y), (x + 16, y + 16), colour, cv2.FILLED)
        cv2.rectangle(picture, (x, y), (x + 16, y + 16), INK)
        write_text(picture, name, x + 22, y + 14, 0.5)
    write_png(picture, path)


def _yaw(mesh: Mesh, track_m: Array) -> float:
    """Look the way that the sensor did, but from the side, to show what it could not see."""
    if not len(mesh.sources):
        return 0.0
    x, y = mesh.vertices_m[:, :2].mean(axis=0) - track_m[:, :2].mean(axis=0)
    return float(np.arctan2(y, x)) + 0.6


def _grid_panel(grids: Grids, track_m: Array) -> Array:
    # Classes in rising order, so that shrinking by the maximum keeps thin walls.
    classes: Array = (grids.map == FREE).view(np.uint8)
    classes[grids.completed_map == OCCUPIED] = 2
    classes[grids.map == OCCUPIED] = 3
    x, y, width, height = cv2.boundingRect((grids.completed_map != UNKNOWN).view(np.uint8))
    panel = np.full((PANEL, PANEL, 3), FOG, np.uint8)
    if not width:
        return panel
    zoom = (PANEL - 40) / max(width, height)
    shrink = np.ones((max(round(1 / zoom), 1),) * 2, np.uint8)
    size = max(round(width * zoom), 1), max(round(height * zoom), 1)
    classes = cv2.dilate(classes[y : y + height, x : x + width], shrink)
    classes = cv2.resize(classes, size, interpolation=cv2.INTER_NEAREST)
    left, top = (PANEL - size[0]) // 2, (PANEL - size[1]) // 2
    palette = np.array([FOG, PAPER, PREDICTED, INK], np.uint8)
    panel[top : top + size[1], left : left + size[0]] = palette[classes.astype(np.intp)]
    cells = (track_m[:, :2] - grids.origin_m) / grids.resolution_m - (x, y)
    path = np.rint(cells * zoom + (left, top)).astype(np.int32)
    cv2.polylines(panel, [path], False, TRACK, 2, cv2.LINE_AA)
    cv2.circle(panel, path[0].tolist(), 4, TRACK, cv2.FILLED, cv2.LINE_AA)
    panel = np.ascontiguousarray(panel[::-1])
    bar_m = 10 ** np.floor(np.log10(0.4 * PANEL / zoom * grids.resolution_m))
    end = 16 + round(bar_m / grids.resolution_m * zoom)
    cv2.line(panel, (16, PANEL - 10), (end, PANEL - 10), INK, 2)
    write_text(panel, f"{bar_m:g} m", end + 6, PANEL - 5, 0.5)
    return panel
