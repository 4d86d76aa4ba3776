"""Compiles most kernels once, while `make test` installs, so that each worker need not."""

import tempfile
from pathlib import Path

from amodal_recon import api
from amodal_recon.live.warming import warm_fitter, warm_mapper
from filming import walk, write_folder

if __name__ == "__main__":
    warm_mapper()
    warm_fitter()
    with tempfile.TemporaryDirectory() as scratch:
        run = write_folder(Path(scratch, "run"), [frame for frame, _ in walk(4)[1]])
        api.scene4d(
            run, Path(scratch, "scene"), api.VideoSettings(priors="classical", steps_a_frame=1)
        )
        api.replay(run, Path(scratch, "map"))
