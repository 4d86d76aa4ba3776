"""Meshes one chunk of the map: surfels give signed distances at voxel corners (nodes), and each
edge on which the distance changes sign gives a quad between the four voxels around it.

Signs are matched edge by edge from the normals, so guesses, which have no inside or outside, and
boards seen from both sides come out as single sheets.
"""

from typing import NamedTuple

import numpy as np

from amodal_recon.geometry.cells import MISSING, cell_at, find
from amodal_recon.geometry.vectors import add, along, dot, put, row, scale, sub, unit
from amodal_recon.jit import Array, Vector, inline, kernel
from amodal_recon.mapping import blocks as b

CHUNK_BLOCKS = 4
CHUNK = 8 * CHUNK_BLOCKS  # voxels
APRON = 4
SPAN = CHUNK + 2 * APRON
STRIDES = (1, SPAN, SPAN * SPAN)
GUESS_WEIGHT = 1e-3  # beside an observation, a guess has no say
NO_COLOUR = 180

# Columns of a node and, up to COLOUR's four, of a gathered surfel and a vertex.
NORMAL, WEIGHT, SOURCE, COLOUR, DISTANCE, LEADER, LEADER_WEIGHT = 0, 3, 4, 5, 9, 10, 11
POINT = 9  # of a surfel or vertex


class Scratch(NamedTuple):
    """Working memory, reused from chunk to chunk. Row 0 of `nodes` and `vertices` is unused."""

    surfels: Array
    node_at: Array  # by place in the chunk and its apron
    nodes: Array
    node_places: Array
    vertex_at: Array
    vertices: Array
    vertex_places: Array
    quads: Array
    counts: Array  # nodes, vertices, quads


def new_scratch() -> Scratch:
    def rows() -> Array:
        return np.empty((SPAN**3 + 1, 12), np.float32)

    def indices() -> Array:
        return np.zeros(SPAN**3 + 1, np.int32)

    quads, counts = np.empty((3 * CHUNK**3 + 1, 4), np.int32), np.zeros(3, np.int64)
    return Scratch(
        rows(), indices(), rows(), indices(), indices(), rows(), indices(), quads, counts
    )


@inline
def _coordinates(place: int) -> Vector:
    at, span = np.uint64(place), np.uint64(SPAN)
    return np.int64(at % span), np.int64(at // span % span), np.int64(at // (span * span))


@inline
def _within(at: Vector, low: int, high: int) -> bool:
    return low <= min(at) and max(at) < high


@inline
def _row_at(index: Array, rows: Array, places: Array, counts: Array, which: int, place: int) -> int:
    """The row for a place, made blank if it is new."""
    found = np.uint64(index[np.uint64(place)])
    if not found:
        counts[which] += 1
        found = np.uint64(counts[which])
        index[np.uint64(place)], places[found] = found, place
        for column in range(12):
            rows[found, column] = 0
    return found


@kernel
def _gather(blocks: b.Blocks, corner: Vector, least_probability: float, out: Array) -> int:
    """List the surfels that reach the chunk, in an order that its neighbours share."""
    count, side = 0, CHUNK_BLOCKS + 2
    for n in range(side**3):
        cell = add(b.block_cell(corner), (n % side, n // side % side, n // side**2))
        block = find(blocks.table, cell)
        for z in range(8 if block != MISSING and blocks.page[block] else 0):
            word = b.surface_word(blocks, block, z)
            while word:
                index = 64 * z + b.lowest_bit(word)
                word ^= 1 << (index & 63)
                at = sub(b.voxel_of(blocks, block, index), corner)
                if not _within(at, 1, SPAN - 2):
                    continue
                slot, source = b.slot_of(blocks, block, index), b.state_of(blocks, block, index)
                weight = blocks.surfels[slot, b.WEIGHT]
                if source != b.OBSERVED:
                    if blocks.surfels[slot, b.STRENGTH] < least_probability:
                        continue
                    weight = blocks.surfels[slot, b.STRENGTH] * GUESS_WEIGHT**source
                put(out, count, POINT, add(at, row(blocks.surfels, slot, b.OFFSET)))
                put(out, count, NORMAL, unit(row(blocks.surfels, slot, b.NORMAL)))
                put(out, count, COLOUR, row(blocks.colours, slot, 0))
                out[count, COLOUR + 3] = blocks.colours[slot, 3] > 0
                out[count, WEIGHT], out[count, SOURCE] = weight, source
                count += 1
    return count


@kernel
def _splat(s: Scratch, count: int, electing: bool) -> None:
    """Give each surfel's plane to its voxel's corners and the next four along its normal.

    The first pass elects each node's leader; the second blends the surfels that agree with it.
    """
    surfels, nodes = s.surfels, s.nodes
    for i in range(count):
        point, normal = row(surfels, i, POINT), row(surfels, i, NORMAL)
        nx, ny, nz = abs(normal[0]), abs(normal[1]), abs(normal[2])
        main = 2 if nz >= max(nx, ny) else 1 if ny >= nx else 0
        u, v = (main + 1) % 3, (main + 2) % 3
        pm, pu, pv = surfels[i, POINT + main], surfels[i, POINT + u], surfels[i, POINT + v]
        nm, nu, nv = surfels[i, NORMAL + main], surfels[i, NORMAL + u], surfels[i, NORMAL + v]
        m0, u0, v0 = int(pm - 0.5), int(pu), int(pv)
        sm, su, sv = STRIDES[main], STRIDES[u], STRIDES[v]
        guess, colour = surfels[i, SOURCE] > 0, row(surfels, i, COLOUR)
        for k in range(12):
            m, j, n = m0 + (k >> 2), u0 + (k & 1), v0 + (k >> 1 & 1)
            dm, du, dv = m - pm, j - pu, n - pv
            weight = surfels[i, WEIGHT] / (0.6 + dm * dm + du * du + dv * dv) ** 2
            place = m * sm + j * su + n * sv
            if electing:
                node = _row_at(s.node_at, nodes, s.node_places, s.counts, 0, place)
                if weight > nodes[node, LEADER_WEIGHT]:
                    nodes[node, LEADER_WEIGHT], nodes[node, LEADER] = weight, i
                    nodes[node, SOURCE] = surfels[i, SOURCE]
                continue
            node = np.uint64(s.node_at[np.uint64(place)])
            agreement = dot(normal, row(surfels, np.uint64(nodes[node, LEADER]), NORMAL))
            if not guess and agreement < -0.5:
                continue
            signed = -weight if guess and agreement < 0 else weight
            put(nodes, node, NORMAL, along(row(nodes, node, NORMAL), normal, signed))
            nodes[node, DISTANCE] += signed * (dm * nm + du * nu + dv * nv)
            nodes[node, WEIGHT] += weight
            if surfels[i, COLOUR + 3]:
                put(nodes, node, COLOUR, along(row(nodes, node, COLOUR), colour, weight))
                nodes[node, COLOUR + 3] += weight


@kernel
def _cross_edges(s: Scratch) -> None:
    nodes, vertices = s.nodes, s.vertices
    for node in range(1, s.counts[0] + 1):
        nodes[node, DISTANCE] /= nodes[node, WEIGHT]
        put(nodes, node, NORMAL, unit(row(nodes, node, NORMAL)))
    for node in range(1, s.counts[0] + 1):
        place = np.int64(s.node_places[node])
        at = _coordinates(place)
        if not _within(at, APRON - 1, APRON + CHUNK + 1):
            continue
        for axis in range(3):
            other = np.uint64(s.node_at[np.uint64(place + STRIDES[axis])])
            if not other:
                continue
            source = max(nodes[node, SOURCE], nodes[other, SOURCE])
            agreement = dot(row(nodes, node, NORMAL), row(nodes, other, NORMAL))
            sign = -1.0 if agreement < (0.0 if source else -0.5) else 1.0
            here, there = nodes[node, DISTANCE] + 0.0, sign * nodes[other, DISTANCE]
            if (here < 0) == (there < 0):
                continue
            # Inside a wall, distance falls along the normal: that change of sign is no surface.
            slope = nodes[node, NORMAL + axis] + sign * nodes[other, NORMAL + axis]
            if (slope if here < 0 else -slope) < -0.7:
                continue
            share = here / (here - there)
            point = along(scale(at, 1.0), (axis == 0, axis == 1, axis == 2), share)
            nearer = np.uint64(node) if share < 0.5 else other
            u, v = STRIDES[(axis + 1) % 3], STRIDES[(axis + 2) % 3]
            for k, voxel in enumerate((place - u - v, place - v, place, place - u)):
                vertex = _row_at(s.vertex_at, vertices, s.vertex_places, s.counts, 1, voxel)
                put(vertices, vertex, POINT, add(row(vertices, vertex, POINT), point))
                vertices[vertex, WEIGHT] += 1
                vertices[vertex, SOURCE] = max(vertices[vertex, SOURCE], source)
                for column in range(COLOUR, COLOUR + 4):
                    vertices[vertex, column] += nodes[nearer, column]
                s.quads[s.counts[2], k if here < 0 else 3 - k] = vertex
            s.counts[2] += _within(at, APRON, APRON + CHUNK)


@kernel
def _emit(
    blocks: b.Blocks, corner: Vector, s: Scratch, points: Array, facts: Array, faces: Array
) -> tuple[int, int]:
    """Write the chunk's own quads as triangles, and leave the scratch clean."""
    vertices, used, count = s.vertices, 0, 0
    for node in range(1, s.counts[0] + 1):
        s.node_at[s.node_places[node]] = 0
    for vertex in range(1, s.counts[1] + 1):
        s.vertex_at[s.vertex_places[vertex]] = 0
        vertices[vertex, 0] = -1  # its row in the output, in place of the unused normal
        if vertices[vertex, SOURCE]:
            state = b.state_at(blocks, add(corner, _coordinates(s.vertex_places[vertex])))
            if state in (b.OBSERVED, b.FREE):
                vertices[vertex, SOURCE] = state
    for quad in range(s.counts[2]):
        ids = s.quads[quad]
        worst = 0.0
        for k in range(4):
            worst = max(worst, vertices[ids[k], SOURCE])
        if worst == b.FREE:  # a guess that leans into seen space
            continue
        for k in range(4):
            vertex = ids[k]
            if vertices[vertex, 0] < 0:
                vertices[vertex, 0] = used
                local = scale(row(vertices, vertex, POINT), 1 / vertices[vertex, WEIGHT])
                put(points, used, 0, add(corner, local))
                put(facts, used, 0, add(corner, _coordinates(s.vertex_places[vertex])))
                weight, packed = vertices[vertex, COLOUR + 3], int(vertices[vertex, SOURCE]) << 24
                for channel in range(3):
                    value = vertices[vertex, COLOUR + channel] / weight if weight else NO_COLOUR
                    packed |= min(int(value + 0.5), 255) << 8 * channel
                facts[used, 3] = packed
                used += 1
            ids[k] = int(vertices[vertex, 0])
        first, second = cell_at(s.quads, quad), (ids[0] + 0, ids[2] + 0, ids[3] + 0)
        put(faces, count, 0, first)
        put(faces, count + 1, 0, second)
        count += 2
    for which in range(3):
        s.counts[which] = 0
    return used, count


def mesh_chunk(
    blocks: b.Blocks, cell: Vector, least_probability: float, scratch: Scratch
) -> tuple[Array, Array, Array]:
    """Vertices in voxels; for each, int32 (voxel x, y, z, bytes r g b source); and triangles."""
    x, y, z = (CHUNK * int(index) - APRON for index in cell)
    count = _gather(blocks, (x, y, z), least_probability, scratch.surfels)
    _splat(scratch, count, True)
    _splat(scratch, count, False)
    _cross_edges(scratch)
    _, vertices, quads = scratch.counts
    points, facts = np.empty((vertices, 3)), np.empty((vertices, 4), np.int32)
    faces = np.empty((2 * quads, 3), np.int32)
    vertices, triangles = _emit(blocks, (x, y, z), scratch, points, facts, faces)
    return points[:vertices], facts[:vertices], faces[:triangles]
