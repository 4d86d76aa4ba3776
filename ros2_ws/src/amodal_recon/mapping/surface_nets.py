"""Meshes one chunk of the map: surfels give signed distances at voxel corners (nodes), and each
edge on which the distance changes sign gives a quad between the four voxels around it.

Signs are matched edge by edge from the normals, so guesses, which have no inside or outside, and
boards seen from both sides come out as single sheets.
"""

from typing import NamedTuple

import numpy as np

from amodal_recon.geometry.cells import MISSING, cell_at, find
from amodal_recon.geometry.vectors import add, along, dot, put, row, sub, unit
from amodal_recon.jit import Array, Vector, i64, inline, kernel, u64
from amodal_recon.mapping import blocks as b

CHUNK_BLOCKS = 4
CHUNK = 8 * CHUNK_BLOCKS  # voxels
APRON = 4
OUTER = 0.3  # a surfel this near a face of its voxel also reaches the nodes beyond
SPAN = CHUNK + 2 * APRON
STRIDES = (1, SPAN, SPAN * SPAN)
_AXES = np.array([0, 1, 2, 0, 1])  # kernels index an array without a branch, but not a tuple
_STRIDES = np.array(STRIDES)[_AXES]
GUESS_WEIGHT = 1e-3  # beside an observation, a guess has no say
NO_COLOUR = 0xB4B4B4

# For each block across a chunk and its neighbours: the bits of a layer whose surfels reach it.
_COLUMNS = np.arange(8 * (CHUNK_BLOCKS + 2)).reshape(-1, 8) - APRON
_IN_REACH = (_COLUMNS >= 2) & (_COLUMNS < SPAN - 2)
_X_IN_REACH = np.packbits(np.tile(_IN_REACH, 8), axis=1, bitorder="little").view("<i8")[:, 0].copy()
_Y_IN_REACH = (
    np.packbits(_IN_REACH.repeat(8, 1), axis=1, bitorder="little").view("<i8")[:, 0].copy()
)

# Columns of a gathered surfel. A node shares the first two, and a vertex the next three.
NORMAL, WEIGHT, SOURCE, POINT, COLOUR, PLACE = 0, 3, 4, 5, 8, 9
DISTANCE, LEADER, LEADER_WEIGHT = 4, 5, 6  # of a node: its leader is its weightiest surfel
NUMBER, VERTEX_COLOUR, FACING = range(3)  # of a vertex; float32 holds a 24-bit colour exactly


class Chunk(NamedTuple):
    corner: Vector  # the voxel from which the rest is measured
    points: Array  # (V, 3) float32 voxels
    places: Array  # (V,) uint16: each vertex's voxel, for `coordinates`
    looks: Array  # (V,) int32: the bytes red, green, blue and source
    quads: Array  # (Q, 4) uint16


class Scratch(NamedTuple):
    """Working memory, left blank after each chunk. Row 0 of `nodes` and `vertices` is unused."""

    surfels: Array
    node_at: Array  # by place in the chunk and its apron
    nodes: Array
    node_places: Array
    vertex_at: Array
    vertices: Array
    vertex_places: Array
    edges: Array
    quads: Array
    counts: Array  # nodes, vertices, quads


_spare: list[Scratch] = []


def _new_scratch() -> Scratch:
    def rows(columns: int) -> Array:
        return np.zeros((SPAN**3 + 1, columns), np.float32)

    def indices(each: int = 1) -> Array:
        return np.zeros(each * SPAN**3 + 1, np.uint32)

    return Scratch(
        surfels=rows(10),
        node_at=indices(2),  # an edge may point past the last node
        nodes=rows(8),
        node_places=indices(),
        vertex_at=indices(),
        vertices=rows(8),
        vertex_places=indices(),
        edges=indices(3),
        quads=np.empty((3 * CHUNK**3 + 1, 4), np.uint16),
        counts=np.zeros(3, np.int64),
    )


@inline
def coordinates(place: int) -> Vector:
    at, span = u64(place), u64(SPAN)
    return i64(at % span), i64(at // span % span), i64(at // (span * span))


@inline
def _within(at: Vector, low: int, high: int) -> bool:
    return (low <= min(at)) & (max(at) < high)


@inline
def _row_at(index: Array, places: Array, count: int, place: int) -> tuple[int, int]:
    """The row for a place, and the new count of rows. A branch here could not be predicted."""
    found = i64(index[u64(place)])
    count += found == 0
    found = u64(found if found else count)
    index[u64(place)], places[found] = found, place
    return found, count


@inline
def _gather(blocks: b.Blocks, corner: Vector, least_probability: float, s: Scratch) -> int:
    """List the surfels that reach the chunk, in an order that its neighbours share.

    `edges` is not in use yet, and is left holding their rows.
    """
    out, slots, count, side = s.surfels, s.edges, 0, CHUNK_BLOCKS + 2
    for n in range(side**3):
        cell = add(b.block_cell(corner), (n % side, n // side % side, n // side**2))
        block = find(blocks.table, cell)
        if block == MISSING or not blocks.page[block]:
            continue
        near = _X_IN_REACH[n % side] & _Y_IN_REACH[n // side % side]
        for z in range(8):
            in_reach = 2 <= 8 * (n // side**2) + z - APRON < SPAN - 2
            word = b.surface_word(blocks, block, z) & near if in_reach else 0
            while word:
                index = 64 * z + b.lowest_bit(word)
                word ^= 1 << (index & 63)
                at = sub(b.voxel_of(blocks, block, index), corner)
                put(out, count, POINT, at)
                out[count, PLACE] = dot(at, STRIDES)
                slots[count], out[count, SOURCE] = b.slot_of(blocks, block, index), b.OBSERVED
                if not blocks.masks[block, b.OBSERVED, z] >> (index & 63) & 1:
                    out[count, SOURCE] = b.state_of(blocks, block, index)
                    if blocks.surfels[slots[count], b.STRENGTH] < least_probability:
                        continue
                count += 1
    kept = 0
    for i in range(count):  # apart, so that the cache misses overlap
        slot, source = u64(slots[i]), out[i, SOURCE]
        put(out, i, POINT, add(row(out, i, POINT), row(blocks.surfels, slot, b.OFFSET)))
        point = row(out, i, POINT)
        # Further out, a surfel shapes only vertices that the chunk beside this one provides.
        near = (min(point) >= APRON - 1.01 - OUTER) & (max(point) < APRON + CHUNK + 1.01 + OUTER)
        slots[kept] = i
        kept += near
        put(out, i, NORMAL, unit(row(blocks.surfels, slot, b.NORMAL)))
        red, green, blue = cell_at(blocks.colours, slot)
        out[i, COLOUR] = red | green << 8 | blue << 16 if blocks.colours[slot, 3] else NO_COLOUR
        out[i, WEIGHT] = blocks.surfels[slot, b.WEIGHT]
        if source:
            out[i, WEIGHT] = blocks.surfels[slot, b.STRENGTH] * GUESS_WEIGHT ** int(source)
    return kept


@inline
def _splat(s: Scratch, count: int) -> None:
    """Blend each surfel's plane into its voxel's corners, and the next four if it is near them."""
    surfels, nodes, made, f = s.surfels, s.nodes, 0, np.float32
    for i in s.edges[:count]:
        nx, ny, nz = surfels[i, NORMAL], surfels[i, NORMAL + 1], surfels[i, NORMAL + 2]
        main = 2 if abs(nz) >= max(abs(nx), abs(ny)) else i64(abs(ny) >= abs(nx))
        u, v = _AXES[main + 1], _AXES[main + 2]
        pm, pu, pv = surfels[i, POINT + main], surfels[i, POINT + u], surfels[i, POINT + v]
        nm, nu, nv = surfels[i, NORMAL + main], surfels[i, NORMAL + u], surfels[i, NORMAL + v]
        m0, m1, u0, v0 = int(pm - f(OUTER)), int(pm + f(OUTER)) + 2, int(pu), int(pv)
        sm, su, sv = _STRIDES[main], _STRIDES[u], _STRIDES[v]
        own, number = surfels[i, WEIGHT], f(i)
        for k in range(4):
            j, n = u0 + (k & 1), v0 + (k >> 1)
            du, dv = f(j) - pu, f(n) - pv
            aside, lateral = f(0.6) + du * du + dv * dv, du * nu + dv * nv
            for m in range(m0, m1):
                dm = f(m) - pm
                weight = signed = own / ((aside + dm * dm) * (aside + dm * dm))
                node, made = _row_at(s.node_at, s.node_places, made, m * sm + j * su + n * sv)
                ax, ay, az = nodes[node, NORMAL], nodes[node, NORMAL + 1], nodes[node, NORMAL + 2]
                agreement = nx * ax + ny * ay + nz * az
                if agreement < 0:
                    if surfels[i, SOURCE]:
                        signed = -weight
                    elif 4 * agreement * agreement > ax * ax + ay * ay + az * az:
                        # Two faces of a thin thing: the node belongs to the weightier one.
                        if weight < nodes[node, LEADER_WEIGHT]:
                            continue
                        ax = ay = az = nodes[node, WEIGHT] = nodes[node, DISTANCE] = f(0)
                put(nodes, node, NORMAL, (ax + signed * nx, ay + signed * ny, az + signed * nz))
                nodes[node, WEIGHT] += weight
                nodes[node, DISTANCE] += signed * (dm * nm + lateral)
                most, leader = nodes[node, LEADER_WEIGHT], nodes[node, LEADER]
                nodes[node, LEADER] = number if weight > most else leader
                nodes[node, LEADER_WEIGHT] = max(most, weight)
    s.counts[0] = made


@inline
def _agreement(nodes: Array, a: int, b: int) -> float:
    x, y, z = NORMAL, NORMAL + 1, NORMAL + 2
    return nodes[a, x] * nodes[b, x] + nodes[a, y] * nodes[b, y] + nodes[a, z] * nodes[b, z]


@inline
def _list_edges(s: Scratch) -> int:
    """Those that may cross the surface. As a branch, this test could not be predicted."""
    nodes, count = s.nodes, u64(0)
    for i in range(1, s.counts[0] + 1):
        node = u64(i)
        place, behind = s.node_places[node], nodes[node, DISTANCE] < 0
        for axis in range(3):
            other = u64(s.node_at[u64(place + _STRIDES[axis])])
            differ = (behind != (nodes[other, DISTANCE] < 0)) | (_agreement(nodes, node, other) < 0)
            s.edges[count] = 4 * i + axis
            count += u64((other > 0) & differ)
    return i64(count)


@inline
def _cross_edges(s: Scratch, count: int) -> None:
    nodes, vertices, made, quads = s.nodes, s.vertices, 0, 0
    for edge in s.edges[:count]:
        node, axis = u64(edge >> 2), u64(edge & 3)
        place = i64(s.node_places[node])
        at, other = coordinates(place), u64(s.node_at[u64(place + _STRIDES[axis])])
        if not _within(at, APRON - 1, APRON + CHUNK + 1):
            continue
        own, others = nodes[node, WEIGHT], nodes[other, WEIGHT]
        here, there = nodes[node, DISTANCE] / own, nodes[other, DISTANCE] / others
        agreement = _agreement(nodes, node, other) / (own * others + 0.0)
        leaders = u64(nodes[node, LEADER]), u64(nodes[other, LEADER])
        source = max(s.surfels[leaders[0], SOURCE], s.surfels[leaders[1], SOURCE])
        sign = np.float32(-1 if agreement < (0.0 if source else -0.45) else 1)
        # Inside a wall, distance falls along the normal: that change of sign is no surface.
        slope = nodes[node, axis] / own + sign * nodes[other, axis] / others
        if (here < 0) == (sign * there < 0) or slope * (1 - 2 * (here >= 0)) < -0.7:
            continue
        share = here / (here - sign * there)
        f = np.float32
        x, y, z = (
            f(at[0]) + share * f(axis == 0),
            f(at[1]) + share * f(axis == 1),
            f(at[2]) + share * f(axis == 2),
        )
        leader = leaders[0] if share < 0.5 else leaders[1]
        colour, home = s.surfels[leader, COLOUR], i64(s.surfels[leader, PLACE])
        u, v = _STRIDES[(edge & 3) + 1], _STRIDES[(edge & 3) + 2]
        for k in range(4):  # around the edge
            voxel = place - u * (k == 0 or k == 3) - v * (k < 2)
            vertex, made = _row_at(s.vertex_at, s.vertex_places, made, voxel)
            keep = (vertices[vertex, WEIGHT] > 0) & (home != voxel)  # a voxel's own colour wins
            vertices[vertex, VERTEX_COLOUR] = vertices[vertex, VERTEX_COLOUR] if keep else colour
            vertices[vertex, FACING] += s.surfels[leader, NORMAL + 2]
            vertices[vertex, POINT] += x
            vertices[vertex, POINT + 1] += y
            vertices[vertex, POINT + 2] += z
            vertices[vertex, WEIGHT] += np.float32(1)
            vertices[vertex, SOURCE] = max(vertices[vertex, SOURCE], source)
            s.quads[quads, k ^ 3 * (here >= 0)] = vertex
        quads += _within(at, APRON, APRON + CHUNK)
    s.counts[1], s.counts[2] = made, quads


@kernel
def _build(
    blocks: b.Blocks, corner: Vector, least_probability: float, s: Scratch
) -> tuple[int, int]:
    """Returns the numbers of vertices and quads that are ready to be emitted."""
    _splat(s, _gather(blocks, corner, least_probability, s))
    _cross_edges(s, _list_edges(s))
    for node in range(1, s.counts[0] + 1):
        s.node_at[s.node_places[node]] = 0
        for column in range(8):
            s.nodes[node, column] = 0
    return s.counts[1], s.counts[2]


@kernel
def _emit(blocks: b.Blocks, s: Scratch, out: Chunk) -> tuple[int, int]:
    """Write the chunk's own quads and their vertices, and leave the scratch blank."""
    vertices, used, count = s.vertices, 0, 0
    for vertex in range(1, s.counts[1] + 1):
        s.vertex_at[s.vertex_places[vertex]] = 0
        vertices[vertex, NUMBER] = -1
        if vertices[vertex, SOURCE]:
            voxel = add(out.corner, coordinates(s.vertex_places[vertex]))
            state = b.state_at(blocks, voxel)
            if state == b.FREE and vertices[vertex, SOURCE] == b.FITTED:
                lift = b.skimmed_side(vertices[vertex, FACING] / vertices[vertex, WEIGHT])
                state = (
                    b.FITTED if b.state_at(blocks, add(voxel, (0, 0, -lift))) != b.FREE else state
                )
            if state in (b.OBSERVED, b.FREE):
                vertices[vertex, SOURCE] = state
    for quad in range(s.counts[2]):
        worst = np.float32(0)
        for k in range(4):
            worst = max(worst, vertices[s.quads[quad, k], SOURCE])
        if worst == b.FREE:  # a guess that leans into seen space
            continue
        for k in range(4):
            vertex = s.quads[quad, k]
            if vertices[vertex, NUMBER] < 0:
                vertices[vertex, NUMBER], share = used, np.float32(1) / vertices[vertex, WEIGHT]
                for axis in range(3):
                    out.points[used, axis] = vertices[vertex, POINT + axis] * share
                if vertices[vertex, SOURCE]:  # off the voxel's faces, past which space may be free
                    centre = add(coordinates(s.vertex_places[vertex]), (0.5, 0.5, 0.5))
                    put(
                        out.points,
                        used,
                        0,
                        along(centre, sub(row(out.points, used, 0), centre), 0.96),
                    )
                out.places[used], source = s.vertex_places[vertex], int(vertices[vertex, SOURCE])
                out.looks[used] = int(vertices[vertex, VERTEX_COLOUR]) | source << 24
                used += 1
            out.quads[count, k] = int(vertices[vertex, NUMBER])
        count += 1
    for vertex in range(1, s.counts[1] + 1):
        for column in range(8):
            vertices[vertex, column] = 0
    return used, count


def mesh_chunk(blocks: b.Blocks, cell: Vector, least_probability: float) -> Chunk | None:
    x, y, z = (CHUNK * int(index) - APRON for index in cell)
    try:
        scratch = _spare.pop()
    except IndexError:
        scratch = _new_scratch()
    vertices, quads = _build(blocks, (x, y, z), least_probability, scratch)
    if not vertices:
        _spare.append(scratch)
        return None
    places, looks = np.empty(vertices, np.uint16), np.empty(vertices, np.int32)
    points, corners = np.empty((vertices, 3), np.float32), np.empty((quads, 4), np.uint16)
    used, count = _emit(blocks, scratch, Chunk((x, y, z), points, places, looks, corners))
    _spare.append(scratch)
    return Chunk((x, y, z), points[:used], places[:used], looks[:used], corners[:count])
