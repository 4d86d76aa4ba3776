"""The recording that `amodal-recon demo` maps."""

from collections.abc import Iterator

from amodal_recon.recordings.recording import Recording
from amodal_recon.sensors.frames import Frame
from amodal_recon.sensors.tally import Tally
from amodal_recon.simulation.devices import DepthCamera
from amodal_recon.simulation.rooms import make_flat
from amodal_recon.simulation.tours import tour

FRAMES = 70


class Demo(Recording):
    """A robot with a depth camera crosses a furnished flat once."""

    def __init__(self, seed: int) -> None:
        super().__init__("simulation", Tally())
        self._seed = seed
        self.survey.frames, self.survey.poses = FRAMES, "the simulator"

    def _read(self) -> Iterator[Frame]:
        flat = make_flat(self._seed, ("lounge", "kitchen"))
        return tour(flat, DepthCamera(), FRAMES, height_m=1.0, pitch=0.25, seed=self._seed)
