"""Saves and loads the maps of one run."""

import shutil
import time
from pathlib import Path

from amodal_recon.errors import InputError
from amodal_recon.export.nav2 import write_grids
from amodal_recon.export.ply import write_mesh
from amodal_recon.files import staged
from amodal_recon.live.live_map import LiveMap
from amodal_recon.live.settings import MapperSettings
from amodal_recon.mapping.blocks import SURFELS
from amodal_recon.mapping.grids import make_grids
from amodal_recon.mapping.meshing import Mesher
from amodal_recon.mapping.storage import FILE_NAME, load_volume, save_volume
from amodal_recon.mapping.volume import Volume

MESH = "mesh.ply"
MAX_MESHED_SURFELS = 3_000_000  # a gigabyte to mesh, which a robot may not have to spare


class Archive:
    def __init__(self, settings: MapperSettings) -> None:
        self._settings = settings
        self._loaded: Path | None = None  # the volume file that the present map carries on
        self._saved: set[Path] = set()  # and those that it has been saved to

    def load(self, path: Path) -> LiveMap:
        loaded = LiveMap(self._settings, load_volume(path))
        loaded.refresh()
        file = path / FILE_NAME if path.is_dir() else path
        self._loaded, self._saved = None if self._settings.window else file.resolve(), set()
        return loaded

    def start_afresh(self) -> None:
        self._loaded, self._saved = None, set()

    def save(self, volume: Volume, folder: Path) -> str:
        target, is_meshed = folder / FILE_NAME, volume.blocks.counts[SURFELS] < MAX_MESHED_SURFELS
        try:
            with staged(folder) as scratch:
                if target.is_file() and target.resolve() not in self._saved:
                    shutil.copyfile(target, scratch / self._name_to_keep(target))
                save_volume(volume, scratch / FILE_NAME)
                write_grids(make_grids(volume, self._settings), scratch)
                if is_meshed:
                    write_mesh(Mesher(threads=1).mesh(volume), scratch / MESH)
            if not is_meshed:
                (folder / MESH).unlink(missing_ok=True)
        except OSError as error:
            raise InputError(f"Cannot write to the folder {folder}: {error.strerror}.") from None
        self._saved.add(target.resolve())
        return f"Saved the map in {folder}{'' if is_meshed else ', too large to be meshed here'}."

    def _name_to_keep(self, file: Path) -> str:
        """Even a loaded map is kept for one more run, since wrong poses may have spoilt it."""
        saved = time.strftime("%Y%m%d-%H%M%S", time.localtime(file.stat().st_mtime))
        return f"volume-{'previous' if file.resolve() == self._loaded else saved}.safetensors"
