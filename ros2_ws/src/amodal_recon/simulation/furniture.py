"""Random furniture. Each piece stands on z = 0 around the origin, with its back towards +y."""

import colorsys
from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from amodal_recon.simulation.shapes import Shape, Span, pick

Maker = Callable[[Generator], Shape]
# For each kind of room: what stands along its walls, and what stands in the open.
Catalogue = dict[str, tuple[list[Maker], list[Maker]]]


def paint(rng: Generator) -> tuple[float, float, float]:
    hue = rng.uniform(0.04, 0.12) if rng.random() < 0.6 else rng.random()
    return colorsys.hsv_to_rgb(hue, rng.uniform(0.1, 0.55), rng.uniform(0.45, 0.9))


def across(size: float) -> Span:
    return -size / 2, size / 2


def legs(shape: Shape, width: float, depth: float, height: float, thickness: float) -> None:
    for x in across(width - thickness):
        for y in across(depth - thickness):
            shape.post(x, y, thickness, (0, height))


def trinket(rng: Generator, tallest: float = 0.4) -> Shape:
    """Books, boxes, bottles, frames and bowls."""
    shape, height, kind = Shape(paint(rng)), rng.uniform(0.04, tallest), rng.random()
    width = rng.uniform(0.08, 0.4)
    if kind < 0.3:
        radius = rng.uniform(0.03, 0.13)
        return shape.turned(0, 0, [(radius, 0), (radius * rng.uniform(0.4, 1.4), height)], sides=6)
    if kind < 0.5:
        return shape.box(across(width), across(0.03), (0, height), lean=0.2 * height)
    return shape.box(across(width), across(rng.uniform(0.08, 0.3)), (0, height * rng.random()))


def clutter(shape: Shape, rng: Generator, x: Span, y: Span, z: float, tallest: float = 0.4) -> None:
    for _ in range(rng.poisson(pick(rng, 0.3, 3, 8) * (x[1] - x[0]) * max(y[1] - y[0], 0.4))):
        at = rng.uniform(x[0] + 0.08, x[1] - 0.08), rng.uniform(y[0] + 0.06, y[1] - 0.06)
        shape.place(trinket(rng, tallest), *at, z, rng.normal(0, 0.5))


def chair(rng: Generator) -> Shape:
    shape, u = Shape(paint(rng)), rng.uniform
    width, depth, seat, top = u(0.38, 0.5), u(0.38, 0.48), u(0.42, 0.5), u(0.76, 1.05)
    shape.box(across(width), across(depth), (seat - u(0.03, 0.08), seat))
    legs(shape, width, depth, seat - 0.03, u(0.02, 0.05))
    back, lean = (depth / 2 - 0.035, depth / 2), u(0, 0.1)
    for x in (-width / 2, width / 2 - 0.035):
        shape.box((x, x + 0.035), back, (seat, top), lean)
    rails = rng.integers(1, 5)
    pitch = (top - seat - u(0, 0.2)) / rails
    for rail in range(rails):
        z = top - rail * pitch
        shift = lean * (z - pitch / 2 - seat) / (top - seat)
        solid = pitch * (1 if rails == 1 else 0.55)
        shape.box(across(width), (back[0] + shift, back[1] + shift), (z - solid, z))
    return shape


def office_chair(rng: Generator) -> Shape:
    shape, u = Shape(paint(rng)), rng.uniform
    width, seat = u(0.44, 0.54), u(0.44, 0.55)
    for spoke in range(5):
        shape.place(Shape().box((0, 0.32), across(0.04), (0.03, 0.1)), yaw=spoke * 0.4 * np.pi)
    shape.post(0, 0, 0.06, (0.1, seat - 0.08))
    shape.box(across(width), across(0.48), (seat - 0.08, seat))
    shape.box(across(width), (0.22, 0.29), (seat + u(0, 0.15), u(0.88, 1.25)), u(0, 0.12))
    if rng.random() < 0.6:
        for x in across(width + 0.06):
            shape.box((x - 0.03, x + 0.03), (-0.15, 0.15), (seat + 0.18, seat + 0.22))
            shape.post(x, 0.05, 0.03, (seat - 0.05, seat + 0.18))
    return shape


def person(rng: Generator, seated: bool = False) -> Shape:
    shape, u = Shape(paint(rng)), rng.uniform
    hips = 0.5 if seated else u(0.78, 0.98)
    neck, girth = hips + u(0.52, 0.62), u(0.17, 0.23)
    shape.turned(0, 0.05, [(girth * 0.9, hips), (girth, neck - 0.1), (0.07, neck)], depth=0.6)
    shape.turned(0, 0.02, [(0.06, neck), (0.1, neck + 0.12), (0.06, neck + 0.24)], sides=6)
    for side in (-1, 1):
        x, arm = side * 0.1, side * (girth + 0.04)
        shape.box((arm - 0.04, arm + 0.04), (-0.05, 0.05), (neck - 0.45, neck - 0.08), 0.05)
        if seated:
            shape.box((x - 0.07, x + 0.07), (-0.42, 0.05), (hips - 0.02, hips + 0.12))
            shape.box((arm - 0.04, arm + 0.04), (-0.35, 0), (0.74, 0.81))
        y = -0.38 if seated else u(-0.1, 0.2)
        shape.turned(x, y, [(0.055, 0), (0.085, hips)], sides=6)
    return shape


def table(rng: Generator, width: float, depth: float, height: float) -> Shape:
    shape, u, kind = Shape(paint(rng)), rng.uniform, rng.random()
    under = height - u(0.02, 0.06)
    shape.box(across(width), across(depth), (under, height))
    if kind < 0.65:
        inset = u(0, 0.15)
        legs(shape, width - inset, depth - inset, under, u(0.03, 0.09))
        for y in across(depth - inset - 0.03) if kind < 0.35 else ():
            shape.box(across(width - inset), (y - 0.01, y + 0.01), (under - 0.08, under))
    elif kind < 0.85:
        for x in across(width - 0.04):
            shape.box((x - 0.015, x + 0.015), across(depth - 0.05), (0, under))
    else:
        for x in across(width * 0.7):
            shape.post(x, 0, 0.07, (0, under))
            shape.box((x - 0.03, x + 0.03), across(depth * 0.85), (0, 0.04))
    return shape


def dining_set(rng: Generator) -> Shape:
    u = rng.uniform
    width, depth, height = u(0.8, 2.4), u(0.75, 1.15), u(0.71, 0.79)
    if rng.random() < 0.15:
        width = depth
        foot = [(0.25, 0), (0.04, 0.05), (0.04, height - 0.03)]
        top = [(width / 2, height - 0.03), (width / 2, height)]
        shape = Shape(paint(rng)).turned(0, 0, foot + top, sides=12)
    else:
        shape = table(rng, width, depth, height)
    clutter(shape, rng, across(width * 0.75), across(depth * 0.7), height, 0.25)
    seat, count = chair(rng), max(1, int(width / u(0.55, 0.8)))
    places = [
        ((i + 0.5) * width / count - width / 2, side * depth / 2, (1 - side) * np.pi / 2)
        for i in range(count)
        for side in (1, -1)
    ]
    if rng.random() < 0.5:
        places += [(width / 2, 0, -np.pi / 2), (-width / 2, 0, np.pi / 2)]
    for x, y, yaw in places:
        if rng.random() < 0.85:
            out = u(-0.18, 0.1) if rng.random() < 0.75 else u(0.1, 0.4)
            x, y = x - out * np.sin(yaw), y + out * np.cos(yaw)
            shape.place(seat, x + u(-0.06, 0.06), y, 0, yaw + rng.normal(0, 0.15))
    return shape


def monitor(rng: Generator) -> Shape:
    shape, width, bottom = Shape((0.2, 0.2, 0.22)), rng.uniform(0.34, 0.62), rng.uniform(0.05, 0.18)
    shape.box(across(width), (-0.03, 0.02), (bottom, bottom + rng.uniform(0.28, 0.38)), 0.03)
    return shape.post(0, 0.05, 0.05, (0, bottom + 0.15)).box((-0.1, 0.1), (-0.06, 0.12), (0, 0.02))


def desk(rng: Generator) -> Shape:
    u = rng.uniform
    width, depth, height = u(1.1, 2.1), u(0.6, 0.95), u(0.7, 0.8)
    shape = table(rng, width, depth, height)
    screens, middle = rng.choice([0, 1, 1, 2, 2]), u(-0.2, 0.2)
    for i in range(screens):
        x = (i - (screens - 1) / 2) * 0.55
        shape.place(monitor(rng), middle + x, depth / 2 - u(0.14, 0.35), height, -x * u(0, 1.8))
    clutter(shape, rng, across(width), across(depth), height, 0.3)
    for side in (-1, 1):
        if rng.random() < 0.35:  # drawers or a computer
            at, half = side * (width / 2 - 0.28), pick(rng, 0.1, 0.21)
            shape.box((at - half, at + half), across(depth - 0.15), (0, u(0.42, 0.66)))
    if rng.random() < 0.8:
        seat = office_chair(rng) if rng.random() < 0.75 else chair(rng)
        if rng.random() < 0.25:
            seat.place(person(rng, seated=True))
        shape.place(seat, middle, -depth / 2 - u(0, 0.5), 0, np.pi + rng.normal(0, 0.5))
    return shape


def desk_island(rng: Generator) -> Shape:
    shape = Shape(paint(rng))
    for x in (0,) if rng.random() < 0.7 else (-0.85, 0.85):
        for side in (-1, 1):
            piece = desk(rng)
            shape.place(piece, x, side * piece.bounds()[1][1], 0, (1 + side) * np.pi / 2)
    if rng.random() < 0.2:
        shape.box(across(1.5), across(0.03), (0.7, rng.uniform(1.1, 1.4)))
    return shape


def low_table(rng: Generator) -> Shape:
    width, depth, height = rng.uniform((0.4, 0.4, 0.35), (1.3, 0.75, 0.75))
    shape = table(rng, width, depth, height)
    clutter(shape, rng, across(width), across(depth), height, 0.3)
    return shape


def cabinet(rng: Generator) -> Shape:
    u, shape = rng.uniform, Shape(paint(rng))
    width, depth = u(0.35, 0.9) if rng.random() < 0.6 else u(0.9, 1.8), u(0.35, 0.8)
    height, lift = u(0.4, 1.2), pick(rng, 0, 0, 0, 0.05, 0.15)
    shape.box(across(width), across(depth), (lift, height))
    if lift:
        legs(shape, width - 0.04, depth - 0.04, lift, 0.04)
    if rng.random() < 0.15 and width > 0.9:  # a television
        shape.box(across(width * 0.8), (0, 0.05), (height + 0.05, height + width * 0.5))
    elif rng.random() < 0.6:
        clutter(shape, rng, across(width), across(depth), height)
    return shape


def wardrobe(rng: Generator) -> Shape:
    width, depth, height = rng.uniform((0.55, 0.4, 1.4), (2, 0.7, 2.2))
    return Shape(paint(rng)).box(across(width), across(depth), (0, height))


def shelves(rng: Generator) -> Shape:
    shape, pitch = Shape(paint(rng)), rng.uniform(0.3, 0.48)
    width, depth, height = rng.uniform((0.6, 0.25, 0.8), (1.8, 0.5, 2.2))
    if rng.random() < 0.75:
        for x in across(width):
            shape.box((x - 0.01, x + 0.01), across(depth), (0, height))
        shape.box(across(width), (depth / 2 - 0.01, depth / 2), (0, height))
    else:
        legs(shape, width, depth, height, 0.03)
    for z in np.linspace(0.08, height, round(height / pitch) + 1):
        shape.box(across(width), across(depth), (z - 0.025, z))
        start, end = np.sort(rng.uniform(-width / 2, width / 2, 2))
        if rng.random() < 0.6 and z < height:  # a row of books
            books = Shape(paint(rng)).box((start, end), across(depth * 0.7), (0, pitch * 0.7))
            shape.place(books, z=z)
        else:
            clutter(shape, rng, across(width), across(depth), z, pitch * 0.7)
    return shape


def counter(rng: Generator) -> Shape:
    u, shape = rng.uniform, Shape(paint(rng))
    x, depth, height = across(u(0.6, 3.2)), u(0.55, 0.68), u(0.85, 0.95)
    shape.box(x, (-depth / 2 + u(0.03, 0.1), depth / 2), (0, 0.12))
    shape.box(x, (-depth / 2 + 0.03, depth / 2), (0.12, height - 0.04))
    if rng.random() < 0.45:
        shape.box(x, (depth / 2 - 0.33, depth / 2), (u(1.35, 1.55), u(2, 2.25)))
    shape.colour = paint(rng)
    shape.box(x, across(depth), (height - 0.04, height))
    clutter(shape, rng, x, (-depth / 4, depth / 2), height)
    return shape


def sofa(rng: Generator) -> Shape:
    u, shape = rng.uniform, Shape(paint(rng))
    width, depth = u(0.7, 1) if rng.random() < 0.35 else u(1.4, 2.4), u(0.75, 1)
    lift, seat, arm, back = pick(rng, 0, 0.06, 0.15), u(0.38, 0.48), u(0.08, 0.22), u(0.18, 0.28)
    shape.box(across(width - 2 * arm), (-depth / 2, depth / 2 - back), (lift, seat))
    shape.box(across(width), (depth / 2 - back, depth / 2), (lift, u(0.7, 1)), u(0, 0.06))
    rest = u(0.52, 0.68)
    for x in (-width / 2, width / 2 - arm):
        shape.box((x, x + arm), (-depth / 2, depth / 2 - back), (lift, rest))
    if lift:
        legs(shape, width - 0.08, depth - 0.08, lift, 0.05)
    return shape


def bed(rng: Generator) -> Shape:
    u, shape = rng.uniform, Shape(paint(rng))
    width, lift, top = u(0.9, 1.8), pick(rng, 0, 0.1, 0.22), u(0.4, 0.62)
    shape.box(across(width), (1, 1.06), (0, u(0.7, 1.2)))
    if lift:
        legs(shape, width, 2, lift, 0.06)
    shape.colour = paint(rng)
    shape.box(across(width), (-1, 1), (lift, top))
    return shape.box(across(width * 0.8), (0.55, 0.95), (top, top + 0.12))


def oddment(rng: Generator) -> Shape:
    """Bins, plants, lamps, stools, boxes and boards."""
    u, shape, kind = rng.uniform, Shape(paint(rng)), rng.integers(6)
    radius, height = u(0.12, 0.28), u(0.25, 0.8)
    if kind == 0:
        return shape.turned(0, 0, [(radius * u(0.7, 1), 0), (radius, height)])
    if kind == 1:
        shape.turned(0, 0, [(radius * 0.6, 0), (radius * 0.8, 0.3), (0.02, 0.3), (0.02, 0.5)])
        shape.colour = (0.3, 0.55, 0.3)
        return shape.turned(
            0, 0, [(0.05, 0.5), (radius * 1.5, 0.5 + height), (0.1, 2 * height + 0.5)]
        )
    if kind == 2:
        stem = [(0.14, 0), (0.012, 0.03), (0.012, height + 0.9)]
        return shape.turned(0, 0, [*stem, (radius, height + 0.9), (radius * 0.6, height + 1.15)])
    if kind == 3:
        legs(shape, 0.32, 0.32, height, 0.03)
        return shape.turned(0, 0, [(0.21, height), (0.21, height + 0.04)])
    if kind == 4:
        return shape.box(across(u(0.25, 0.7)), across(2 * radius), (0, u(0.12, 0.6)))
    return shape.box(across(u(0.6, 1.6)), across(0.04), (0, u(0.8, 2)), u(0, 0.15))


def wall_fitting(rng: Generator) -> Shape:
    """Shelves, screens and radiators, off the floor."""
    u, shape, kind = rng.uniform, Shape(paint(rng)), rng.random()
    x = across(u(0.5, 2))
    if kind < 0.45:
        depth, z = u(0.18, 0.35), u(0.8, 1.6)
        for level in range(rng.integers(1, 3)):
            shape.box(x, across(depth), (z + 0.4 * level - 0.03, z + 0.4 * level))
            clutter(shape, rng, x, across(depth), z + 0.4 * level, 0.32)
        return shape
    bottom = u(0.9, 1.5) if kind < 0.8 else 0.15
    return shape.box(x, across(u(0.03, 0.14)), (bottom, bottom + u(0.45, 0.8)))


ROOMS: Catalogue = {
    "kitchen": ([counter, counter, counter, wardrobe, cabinet, shelves], [dining_set]),
    "office": ([desk, desk, shelves, cabinet, wardrobe], [desk_island, desk_island, desk]),
    "lounge": ([sofa, sofa, cabinet, shelves, low_table], [sofa, low_table, dining_set]),
    "bedroom": ([bed, wardrobe, cabinet, desk, chair], [low_table, chair, cabinet]),
    "hall": ([cabinet, shelves, oddment, chair], [cabinet, cabinet, oddment, wardrobe, low_table]),
}
