"""A surface from a cloud: a closed object, a lidar's scan, or a dense scene."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import cKDTree

from amodal_recon.errors import InputError
from amodal_recon.jit import Array, default_threads
from amodal_recon.settings import FitSettings
from amodal_recon.surface import cloud_gaps, clouds, scan_gaps
from amodal_recon.surface.carving import carved
from amodal_recon.surface.contours import Triangles
from amodal_recon.surface.neighbourhoods import (
    check_size,
    estimate_normals,
    some_of,
    spacing_and_extents,
    thinned,
    tree_of,
)

FURTHEST = 1000  # cells from a sensor at which surface is made
WIDEST = 1_000_000  # cells from a scene's middle
Progress = Callable[[int, int], None]


@dataclass
class Surface:
    """The zero set of a fitted field, in the cloud's coordinates and units."""

    vertices: Array  # (V, 3) float64
    faces: Array  # (F, 3) int32, anticlockwise from outside, or from the sensor
    kind: str  # object or scene
    cell: float  # the finest detail
    notices: list[str] = field(default_factory=list)

    def distance(self, points: ArrayLike) -> Array:
        """(N,) signed, from (N, 3) points: positive outside, or on the sensor's side."""
        return self._measure(points)[0]

    def gradient(self, points: ArrayLike) -> Array:
        """(N, 3) unit directions in which the distance grows."""
        return self._measure(points)[1]

    @cached_property
    def _index(self) -> tuple[cKDTree, Array]:
        return tree_of(self.vertices), Triangles(self.vertices, self.faces).vertex_normals()

    def _measure(self, places: ArrayLike) -> tuple[Array, Array]:
        """To the zero set, since a fitted field is a true distance only close to it. Each vertex
        stands for a small disc."""
        if not np.isfinite(points := _as_points(places)).all():
            raise InputError("Points must be finite.")
        nearest = self._index[0].query(points)[1]
        offsets, normals = points - self.vertices[nearest], self._index[1][nearest]
        heights = np.einsum("ij,ij->i", offsets, normals)[:, None]
        aside = offsets - heights * normals
        aside *= 1 - self.cell / np.maximum(np.linalg.norm(aside, axis=1, keepdims=True), self.cell)
        away = (np.abs(heights) + 1e-9 * self.cell) * normals + np.copysign(1, heights) * aside
        lengths = np.linalg.norm(away, axis=1, keepdims=True)
        return np.copysign(lengths, heights)[:, 0], away / (lengths + 1e-300)


def _as_points(values: ArrayLike) -> Array:
    with suppress(TypeError, ValueError):
        if (points := np.atleast_2d(np.asarray(values, float))).shape[1:] == (3,):
            return points
    raise InputError("Points must be numbers of the shape (N, 3).")


def fit_surface(points: ArrayLike, settings: FitSettings, progress: Progress) -> Surface:
    cloud = clouds.clean(_as_points(points))
    origin = np.subtract(settings.sensor_origin, cloud.middle) if settings.sensor_origin else None
    kind = "object" if settings.preset == "paper" else settings.kind
    if origin is None and kind != "object" and clouds.lies_on_lines(cloud.distinct):
        if clouds.is_seen_from(cloud.distinct, -cloud.middle):
            origin = -cloud.middle
            cloud.notices.append("The cloud is a scan from 0 0 0; if not, give --sensor-origin.")
        else:
            kind = "scene"
            cloud.notices.append("The points lie on lines: for one scan, give --sensor-origin.")
    if kind == "auto":
        kind = (
            "object" if origin is None and clouds.looks_like_an_object(cloud.distinct) else "scene"
        )

    if kind == "object":
        mesh, cell = _object(cloud, settings, progress)
    elif origin is None:
        mesh, cell = _scene(cloud, settings, progress)
    else:
        mesh, cell = _scan(cloud, origin, settings, progress)
    if origin is not None:
        mesh = carved(mesh, origin / cell, cloud.points / cell)
    if not len(mesh.faces):
        raise InputError("The points make no surface: raise --cell-size, or try --kind object.")
    return Surface(mesh.vertices * cell + cloud.middle, mesh.faces, kind, cell, cloud.notices)


def _object(
    cloud: clouds.Cleaned, settings: FitSettings, progress: Progress
) -> tuple[Triangles, float]:
    """Like the two below: a mesh measured in cells from the cloud's middle, and the cell."""
    from amodal_recon.surface.objects import CELL, fit_object

    points = some_of(cloud.distinct, clouds.MOST_FOR_OBJECT)
    points = clouds.without_strays(points, 5 * spacing_and_extents(points)[0])
    centre, size = (points.min(axis=0) + points.max(axis=0)) / 2, np.ptp(points, axis=0).max()
    points = (points - centre) / size
    if len(merged := thinned(points, CELL)) >= clouds.LEAST_POINTS:
        points = merged  # repeated measurements would pass for a dense cloud
    vertices, faces = fit_object(points, settings, progress)
    return Triangles((vertices + centre / size) / CELL, faces), float(size * CELL)


def _scene(
    cloud: clouds.Cleaned, settings: FitSettings, progress: Progress
) -> tuple[Triangles, float]:
    cell = settings.cell_size or clouds.finest_cell(cloud.distinct)
    if np.abs(cloud.distinct).max() > WIDEST * cell:
        raise InputError(f"The cloud is over {2 * WIDEST:,} cells wide: raise --cell-size.")
    points = thinned(cloud.points, cloud_gaps.STEP * cell) / cell
    check_size(len(points))
    points = clouds.without_strays(points, cloud_gaps.LONGEST)
    samples = cloud_gaps.fill_gaps(points, settings.threads or default_threads())
    return _tiled(samples[:, :3], samples[:, 3:], settings, progress, cloud.notices), cell


def _scan(
    cloud: clouds.Cleaned, origin: Array, settings: FitSettings, progress: Progress
) -> tuple[Triangles, float]:
    points = cloud.distinct - origin
    ranges = np.linalg.norm(points, axis=1)
    width_rad = scan_gaps.slice_rad(points[ranges > 0])
    cell = settings.cell_size or 1.6 * width_rad * float(np.median(ranges))
    in_range = (ranges > 2 * cell) & (ranges < max(FURTHEST, 2 / width_rad) * cell)
    if not in_range.any() or np.ptp(points, axis=0).max() < 4 * cell:
        raise InputError("The points are out of range: check --sensor-origin and --cell-size.")
    if (beyond := np.count_nonzero(ranges[~in_range] > 2 * cell)) > 0:
        cloud.notices.append(f"Left out {beyond:,} far returns: raise --cell-size to fit them.")
    points, ranges = points[in_range] / cell, ranges[in_range] / cell
    points = clouds.without_strays(points, 20 * width_rad * ranges)
    samples = scan_gaps.fill_gaps(points, width_rad)
    points, hints = samples[:, :3] + origin / cell, samples[:, 3:]
    normals = estimate_normals(points, hints, settings.threads or default_threads())[0]
    return _tiled(points, normals, settings, progress, cloud.notices), cell


def _tiled(
    points: Array, normals: Array, settings: FitSettings, progress: Progress, notices: list[str]
) -> Triangles:
    from amodal_recon.surface.scenes import fit_scene

    mesh, diverged = fit_scene(points, normals, settings, progress)
    if diverged:
        notices.append(f"The fits of {diverged} tiles diverged, and were left out.")
    return mesh
