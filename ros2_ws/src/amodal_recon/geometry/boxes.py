"""Rectangles of whole cells."""

from typing import NamedTuple

from amodal_recon.jit import Array


class Box(NamedTuple):
    """From (x0, y0) up to, but not including, (x1, y1). The default is empty."""

    x0: int = 0
    y0: int = 0
    x1: int = 0
    y1: int = 0

    @classmethod
    def around(cls, cells: Array) -> "Box":
        """The least box that holds the rows of (N, 2 or more) integers."""
        if not len(cells):
            return cls()
        x, y = cells[:, 0], cells[:, 1]
        return cls(int(x.min()), int(y.min()), int(x.max()) + 1, int(y.max()) + 1)

    @property
    def width(self) -> int:
        return max(self.x1 - self.x0, 0)

    @property
    def height(self) -> int:
        return max(self.y1 - self.y0, 0)

    @property
    def area(self) -> int:
        return self.width * self.height

    @property
    def slices(self) -> tuple[slice, slice]:
        """For an array indexed (y, x)."""
        return slice(self.y0, self.y0 + self.height), slice(self.x0, self.x0 + self.width)

    def holds(self, cells: Array) -> Array:
        x, y = cells[:, 0], cells[:, 1]
        return (x >= self.x0) & (x < self.x1) & (y >= self.y0) & (y < self.y1)

    def padded(self, cells: int) -> "Box":
        if not self.area:
            return self
        return Box(self.x0 - cells, self.y0 - cells, self.x1 + cells, self.y1 + cells)

    def within(self, outer: "Box", scale: int = 1) -> "Box":
        """Measured from another box's corner, in cells `scale` times finer."""
        return Box(*(scale * (edge - at) for edge, at in zip(self, outer[:2] * 2, strict=True)))

    def __or__(self, other: "Box") -> "Box":
        if not (self.area and other.area):
            return self if self.area else other
        return Box(*map(min, self[:2], other[:2]), *map(max, self[2:], other[2:]))

    def __and__(self, other: "Box") -> "Box":
        return Box(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))
