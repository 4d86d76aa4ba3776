"""The grids as dense arrays over a box of tiles, with a record of where they changed."""

import cv2
import numpy as np

from amodal_recon.geometry.boxes import Box
from amodal_recon.jit import Array, kernel
from amodal_recon.mapping.band import UNKNOWN, Band


class Canvas:
    """Layers are int8, indexed (y, x): those of a Band, `risk`, and `charted`, which is 1 where
    another map says free."""

    def __init__(self, radius: float, unknown_risk: int) -> None:
        self.box = Box()
        self._blank = {"map": UNKNOWN, "completed_map": UNKNOWN, "risk": unknown_risk}
        self.layers = {
            name: np.zeros((0, 0), np.int8) for name in (*Band._fields, "risk", "charted")
        }
        self._changed: dict[str, Box] = {}
        self._reach = int(radius + 0.5)
        x, y = np.mgrid[-self._reach : self._reach + 1, -self._reach : self._reach + 1]
        self._disc = (x * x + y * y <= (radius + 0.5) ** 2).astype(np.uint8)

    def reframe(self, box: Box) -> None:
        self.refresh_risk()
        kept = box & self.box
        for name, old in self.layers.items():
            new = self.layers[name] = np.zeros((8 * box.height, 8 * box.width), np.int8)
            if name in self._blank:  # the others take no memory until they are written
                new[:] = self._blank[name]
            if kept.area:
                new[kept.within(box, 8).slices] = old[kept.within(self.box, 8).slices]
        self.box, self._changed = box, {}

    def paint(self, tiles: Array, band: Band) -> None:
        """`tiles` are the (N, 3) cells of the band's tiles, all within the box."""
        for name, values in band._asdict().items():
            self._note(name, Box(*_paint(tiles, *self.box[:2], values, self.layers[name])))

    def chart(self, free: Array) -> None:
        """Take the base cost off the cells of a mask."""
        self._note("charted", Box(*_corners(free != self.layers["charted"])))
        self.layers["charted"][:] = free

    def refresh_risk(self) -> None:
        layers, whole = self.layers, self.box.within(self.box, 8)
        stale = self.take_changes("chance").padded(self._reach) & whole
        stale = stale | self.take_changes("seen") | self.take_changes("charted")
        if not stale.area:
            return
        around = stale.padded(self._reach) & whole
        # Nav2 does not inflate a keepout mask.
        widened = cv2.dilate(layers["chance"][around.slices].view(np.uint8), self._disc)
        inputs = layers["seen"], layers["chance"], layers["charted"], widened, *around[:2]
        if _price(*inputs, stale[:], self._blank["risk"], layers["risk"]):
            self._note("risk", stale)

    def take_changes(self, name: str) -> Box:
        """The cells of a layer that changed since this was last asked, or since a reframing."""
        return self._changed.pop(name, Box())

    def _note(self, name: str, cells: Box) -> None:
        self._changed[name] = self._changed.get(name, Box()) | cells


def _corners(mask: Array) -> tuple[int, int, int, int]:
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    return x, y, x + width, y + height


@kernel
def _paint(tiles: Array, x0: int, y0: int, values: Array, grid: Array) -> tuple[int, int, int, int]:
    left, bottom, right, top = grid.shape[1], grid.shape[0], 0, 0
    for tile in range(len(tiles)):
        x, y, differs = 8 * (tiles[tile, 0] - x0), 8 * (tiles[tile, 1] - y0), False
        for bit in range(64):
            differs |= grid[y + (bit >> 3), x + (bit & 7)] != values[64 * tile + bit]
            grid[y + (bit >> 3), x + (bit & 7)] = values[64 * tile + bit]
        if differs:
            left, bottom, right, top = (
                min(left, x),
                min(bottom, y),
                max(right, x + 8),
                max(top, y + 8),
            )
    return left, bottom, right, top


@kernel
def _price(
    seen: Array,
    chance: Array,
    charted: Array,
    widened: Array,
    widened_x: int,
    widened_y: int,
    cells: tuple[int, int, int, int],
    unknown_risk: int,
    risk: Array,
) -> bool:
    """Returns whether any cell changed."""
    differs = False
    for y in range(cells[1], cells[3]):
        for x in range(cells[0], cells[2]):
            unseen = 1 - seen[y, x] / 100
            base = 0.0 if charted[y, x] else unknown_risk * unseen
            near = widened[y - widened_y, x - widened_x] if seen[y, x] < 100 else chance[y, x]
            cost = int(base + (99 - base) * near / 100 + 0.5)
            cost = cost if cost and seen[y, x] != UNKNOWN else UNKNOWN
            differs |= risk[y, x] != cost
            risk[y, x] = cost
    return differs
