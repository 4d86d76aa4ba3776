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
        self._continued: set[Path] = set()  # volume files that the present map carries on

    def load(self, path: Path) -> LiveMap:
        loaded = LiveMap(self._settings, load_volume(path))
        loaded.refresh()
        file = path / FILE_NAME if path.is_dir() else path
        self._continued = set() if self._settings.window else {file.resolve()}
        return loaded

    def start_afresh(self) -> None:
        self._continued = set()

    def save(self, volume: Volume, folder: Path) -> str:
        """A volume there that this map does not carry on is kept, under the time of its saving."""
        target, is_meshed = folder / FILE_NAME, volume.blocks.counts[SURFELS] < MAX_MESHED_SURFELS
        try:
            with staged(folder) as scratch:
                if target.is_file() and target.resolve() not in self._continued:
                    saved = time.strftime("%Y%m%d-%H%M%S", time.localtime(target.stat().st_mtime))
                    shutil.copyfile(target, scratch / f"volume-{saved}.safetensors")
                save_volume(volume, scratch / FILE_NAME)
                write_grids(make_grids(volume, self._settings), scratch)
                if is_meshed:
                    write_mesh(Mesher(threads=1).mesh(volume), scratch / MESH)
            if not is_meshed:
                (folder / MESH).unlink(missing_ok=True)
        except OSError as error:
            raise InputError(f"Cannot write to the folder {folder}: {error.strerror}.") from None
        self._continued.add(target.resolve())
        return f"Saved the map in {folder}{'' if is_meshed else ', too large to be meshed here'}."
