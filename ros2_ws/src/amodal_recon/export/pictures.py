"""What the previews share."""

from pathlib import Path

import cv2

from amodal_recon.jit import Array

PANEL, BAR = 600, 40  # pixels
INK, PAPER, FOG = (35, 35, 40), (255, 255, 255), (205, 208, 212)
FITTED, PREDICTED, TRACK = (70, 190, 160), (90, 140, 255), (235, 110, 40)


def write_text(picture: Array, text: str, x: int, y: int, size: float) -> None:
    cv2.putText(picture, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, size, INK, 1, cv2.LINE_AA)


def write_png(rgb: Array, path: Path) -> None:
    path.write_bytes(cv2.imencode(".png", cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR))[1].tobytes())
