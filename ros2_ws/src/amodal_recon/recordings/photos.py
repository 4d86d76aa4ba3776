"""A folder of photos, as cameras and phones leave it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pi_heif import register_heif_opener
from PIL import ExifTags, Image, ImageOps

from amodal_recon.errors import InputError
from amodal_recon.jit import Array
from amodal_recon.recordings.paths import natural_order

SUFFIXES = (".jpg", ".jpeg", ".png", ".heic", ".heif", ".webp", ".tif", ".tiff", ".bmp")
FORMATS = ("JPEG", "PNG", "HEIF", "WEBP", "TIFF", "BMP")
LEAST_SIDE, MAX_PIXELS = 64, 210_000_000

register_heif_opener()


@dataclass
class Photo:
    name: str
    rgb: Array  # (height, width, 3) uint8, upright, and perhaps shrunk
    size: tuple[int, int]  # width and height of the upright original
    lens: str = ""  # the same for photos whose focal length is the same share of their long side


def photo_files(folder: Path) -> list[Path]:
    """In order of name, where 2 comes before 10. Hidden and other files are passed over."""
    files = folder.glob("[!.]*") if folder.is_dir() else [folder]
    chosen = [file for file in files if file.suffix.lower() in SUFFIXES and file.is_file()]
    return sorted(chosen, key=natural_order)


def shrunk_size(width: int, height: int, pixels: int) -> tuple[int, int]:
    ratio = min((pixels / (width * height)) ** 0.5, 1)
    return max(round(width * ratio), 1), max(round(height * ratio), 1)


def read_photo(path: Path, pixels: int) -> Photo:
    """With at most about so many pixels."""
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS
    try:
        with Image.open(path, formats=FORMATS) as file:
            if min(file.size) < LEAST_SIDE or file.width * file.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            exif, (width, height) = file.getexif(), file.size
            file.draft("RGB", shrunk_size(width, height, 4 * pixels))
            image = ImageOps.exif_transpose(file)
            zoom = exif.get_ifd(ExifTags.IFD.Exif)
    except Image.DecompressionBombError:
        raise InputError(
            f"{path} is not within {LEAST_SIDE} pixels a side and {MAX_PIXELS // 10**6} "
            "megapixels: move it out of the folder."
        ) from None
    except (OSError, ValueError, SyntaxError, EOFError):
        raise InputError(f"{path} is damaged or is no photo: move it out of the folder.") from None
    if (image.width > image.height) != (width > height):
        width, height = height, width
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.array(image) >> 8).astype(np.uint8))
    image = image.convert("RGB").resize(
        shrunk_size(width, height, pixels), Image.Resampling.LANCZOS
    )
    focal = [zoom.get(ExifTags.Base[tag]) for tag in ("FocalLength", "FocalLengthIn35mmFilm")]
    lens = f"{max(width, height) / min(width, height):.2f} {focal}"
    return Photo(path.name, np.array(image), (width, height), lens)
