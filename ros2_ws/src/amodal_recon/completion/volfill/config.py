"""The sizes of a VolFill model. The defaults are those of the released one."""

from pydantic import BaseModel, ConfigDict, PositiveInt

TRUNCATION = 3  # voxels


class Config(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    grid: PositiveInt = 256  # voxels along the cube's side
    levelled: bool = False  # the cube shares the camera's heading, but stands level
    in_view: bool = False  # it learnt only what lies in the frustum, as our trainer teaches
    # The VAE
    channels: tuple[PositiveInt, ...] = (32, 64, 128, 256, 512)  # the grid halves after each
    sparse_channels: PositiveInt = 32
    latent_channels: PositiveInt = 16
    blocks: PositiveInt = 2
    middle_blocks: PositiveInt = 2
    sparse_blocks: PositiveInt = 2
    band: float = 0.5  # the encoder reads voxels below this value, and their neighbours
    gate: float = 0.5  # the decoder refines cells above this probability
    # The DiT
    width: PositiveInt = 768
    heads: PositiveInt = 12
    depth: PositiveInt = 12
    mlp_ratio: float = 4
    feature_channels: int = 1024  # of MoGe-2's tokens; 0 for a model that takes no image
    token_channels: int = 768
    concatenated: bool = False  # the visible latent goes beside the noisy one, not onto it
    # Sampling, unless the user says otherwise
    steps: PositiveInt = 50
    guidance: float = 3
    samples: PositiveInt = 1

    @property
    def latent_side(self) -> int:
        return self.grid >> len(self.channels) - 1


SMALL = Config(
    grid=32,
    levelled=True,
    in_view=True,
    channels=(8, 24, 64),
    sparse_channels=16,
    latent_channels=8,
    blocks=1,
    middle_blocks=1,
    sparse_blocks=1,
    width=120,
    heads=3,
    depth=4,
    mlp_ratio=3,
    feature_channels=0,
    token_channels=0,
    concatenated=True,
    steps=2,
    guidance=0,
    samples=16,
)
