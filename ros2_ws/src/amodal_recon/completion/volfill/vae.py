"""The VAE: a sparse encoder, and a decoder that is dense until its gate says where surfaces are.

Fields are (batch, z, y, x) and latents (batch, channel, z, y, x). Layers have the released names.
"""

import itertools

import torch
from torch import Tensor, nn
from torch.nn import functional

from amodal_recon.completion.volfill.config import Config
from amodal_recon.completion.volfill.sparse import Sites, SparseBlock

LEAST_GATED = 8  # cells
GATED_VOXELS = 4  # along a cell's side


class _Norm(nn.LayerNorm):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.movedim(1, -1)).movedim(-1, 1)


class _DenseBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.conv1 = _Norm(width), nn.Conv3d(width, width, 3, padding=1)
        self.norm2, self.conv2 = _Norm(width), nn.Conv3d(width, width, 3, padding=1)

    def forward(self, grid: Tensor) -> Tensor:
        inner = self.conv1(functional.silu(self.norm1(grid)))
        return grid + self.conv2(functional.silu(self.norm2(inner)))


class _Up(nn.Module):
    def __init__(self, coarse: int, fine: int) -> None:
        super().__init__()
        self.conv = nn.Conv3d(coarse, 8 * fine, 3, padding=1)

    def forward(self, grid: Tensor) -> Tensor:
        batch, _, *sides = grid.shape
        octants = self.conv(grid).unflatten(1, (-1, 2, 2, 2)).permute(0, 5, 2, 6, 3, 7, 4, 1)
        return octants.reshape(batch, *(2 * side for side in sides), -1).movedim(-1, 1)


def _sparse(width: int, count: int) -> nn.ModuleList:
    return nn.ModuleList(SparseBlock(width) for _ in range(count))


def _dense(width: int, count: int) -> list[nn.Module]:
    return [_DenseBlock(width) for _ in range(count)]


def active_voxels(field: Tensor, band: float) -> Tensor:
    active = field < band
    for axis in (1, 2, 3):
        before, side = active.clone(), active.shape[axis]
        active.narrow(axis, 1, side - 1).logical_or_(before.narrow(axis, 0, side - 1))
        active.narrow(axis, 0, side - 1).logical_or_(before.narrow(axis, 1, side - 1))
    return active


class Encoder(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self._band, widest = config.band, config.channels[-1]
        self.input_proj, self.enc_blocks = nn.Linear(1, config.channels[0]), nn.ModuleList()
        for fine, coarse in itertools.pairwise(config.channels):
            pooling = nn.Identity()
            self.enc_blocks.extend(
                [*_sparse(fine, config.blocks), pooling, nn.Linear(fine, coarse)]
            )
        self.middle = _sparse(widest, config.middle_blocks)
        self.out_norm = nn.LayerNorm(widest)
        self.out_proj = nn.Linear(widest, 2 * config.latent_channels)

    def forward(self, field: Tensor) -> tuple[Tensor, Tensor]:
        """The latent's mean and log-variance."""
        active = active_voxels(field, self._band)
        sites, features = Sites.of(active), self.input_proj(field[active][:, None])
        for layer in (*self.enc_blocks, *self.middle):
            if isinstance(layer, nn.Identity):
                sites, features = sites.pool(features)
            else:
                features = (
                    layer(features, sites) if isinstance(layer, SparseBlock) else layer(features)
                )
        features = self.out_proj(functional.silu(self.out_norm(features)))
        mean, log_variance = sites.dense(features, 0).chunk(2, dim=1)
        return mean, log_variance.clamp(-30, 20)


class Decoder(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        widths, fine = config.channels[:1:-1], config.sparse_channels
        self._gate = config.gate
        self.input_layer = nn.Conv3d(config.latent_channels, widths[0], 3, padding=1)
        self.middle_block = nn.Sequential(*_dense(widths[0], config.middle_blocks))
        self.trunk = nn.Sequential(*_dense(widths[0], config.blocks))
        for coarse, finer in itertools.pairwise(widths):
            self.trunk.extend(nn.Sequential(_Up(coarse, finer), *_dense(finer, config.blocks)))
        self.occ_head = nn.Sequential(_Norm(widths[-1]), nn.SiLU(), nn.Conv3d(widths[-1], 1, 1))
        self.sparse_in_proj = nn.Linear(widths[-1], 2 * fine)
        self.sparse_blocks_mid = _sparse(2 * fine, config.sparse_blocks)
        self.sparse_mid_proj = nn.Linear(2 * fine, fine)
        self.sparse_blocks = _sparse(fine, config.sparse_blocks)
        self.tudf_head = nn.Sequential(nn.LayerNorm(fine), nn.SiLU(), nn.Linear(fine, 1))

    def forward(self, latent: Tensor, gate: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The field, and the gate's logits. In training, the true `gate` is used in their place."""
        latent = latent.contiguous(memory_format=torch.channels_last_3d)
        trunk = self.trunk(self.middle_block(self.input_layer(latent)))
        logits = self.occ_head(trunk)[:, 0]
        if gate is None:
            best = logits.flatten(1).topk(LEAST_GATED).indices
            passed = (logits.sigmoid() > self._gate).flatten(1)
            gate = passed.scatter(1, best, True).view(logits.shape)
        sites, features = Sites.of(gate), trunk.movedim(1, -1)[gate]
        for narrow, blocks in (
            (self.sparse_in_proj, self.sparse_blocks_mid),
            (self.sparse_mid_proj, self.sparse_blocks),
        ):
            sites, features = sites.split(narrow(features))
            for block in blocks:
                features = block(features, sites)
        return sites.dense(self.tudf_head(features), 1)[:, 0], logits


class Vae(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.encoder, self.decoder, self._band = Encoder(config), Decoder(config), config.band

    def loss(self, field: Tensor) -> Tensor:
        """L1 + 0.2 BCE + 0.2 Dice + 1e-6 KL."""
        mean, log_variance = self.encoder(field)
        latent = mean + torch.randn_like(mean) * (log_variance / 2).exp()
        near = functional.max_pool3d(-field[:, None], GATED_VOXELS)[:, 0] > -self._band
        decoded, logits = self.decoder(latent, near)
        l1 = (decoded - field).abs().sum() / (near.sum().clamp(min=1) * GATED_VOXELS**3)
        cross_entropy = functional.binary_cross_entropy_with_logits(logits, near.float())
        chance = logits.sigmoid()
        dice = 1 - (2 * (chance * near).sum() + 1) / (chance.sum() + near.sum() + 1)
        divergence = (mean**2 + log_variance.exp() - log_variance - 1).mean() / 2
        return l1 + 0.2 * cross_entropy + 0.2 * dice + 1e-6 * divergence
