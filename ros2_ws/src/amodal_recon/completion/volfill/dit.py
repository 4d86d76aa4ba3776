"""The transformer that gives the flow's velocity. Layers have the released names."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from amodal_recon.completion.volfill.config import Config

TIME_FREQUENCIES = 128
EPSILON = 1e-6
Memory = list[Tensor]  # by block: the image tokens' keys and values, which no step changes


def _angles(places: Tensor, count: int) -> Tensor:
    return places[..., None] * 10000 ** (-torch.arange(count, device=places.device) / count)


def _normed(tokens: Tensor, epsilon: float = EPSILON) -> Tensor:
    return functional.layer_norm(tokens, tokens.shape[-1:], eps=epsilon)


def _heads(tokens: Tensor, parts: int, heads: int) -> Tensor:
    """(batch, count, parts * width) to (parts, batch, heads, count, width / heads)."""
    return tokens.unflatten(2, (parts, heads, -1)).permute(2, 0, 3, 1, 4)


def _attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    return functional.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)


class _HeadNorm(nn.Module):
    def __init__(self, heads: int, size: int) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.ones(heads, size))

    def forward(self, vectors: Tensor) -> Tensor:
        gain = self.gamma[:, None] * vectors.shape[-1] ** 0.5
        return (functional.normalize(vectors.float(), dim=-1) * gain).to(vectors.dtype)


class _SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.to_qkv, self.to_out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.q_rms_norm, self.k_rms_norm = (_HeadNorm(heads, width // heads) for _ in range(2))

    def forward(self, cells: Tensor) -> Tensor:
        queries, keys, values = _heads(self.to_qkv(cells), 3, self.heads)
        return self.to_out(_attend(self.q_rms_norm(queries), self.k_rms_norm(keys), values))


class _CrossAttention(nn.Module):
    def __init__(self, width: int, heads: int, token_channels: int) -> None:
        super().__init__()
        self.heads = heads
        self.to_q, self.to_out = nn.Linear(width, width), nn.Linear(width, width)
        self.to_kv = nn.Linear(token_channels, 2 * width)

    def forward(self, cells: Tensor, remembered: Tensor) -> Tensor:
        keys, values = remembered.expand(-1, len(cells), -1, -1, -1)
        return self.to_out(_attend(_heads(self.to_q(cells), 1, self.heads)[0], keys, values))

    def of_zero_tokens(self) -> Tensor:
        """All their values are the bias, so whatever is attended to, the answer is the same."""
        return self.to_out(self.to_kv.bias.chunk(2)[1])


class _Block(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        width, hidden = config.width, int(config.mlp_ratio * config.width)
        self.self_attn, self.cross_attn = _SelfAttention(width, config.heads), None
        if config.token_channels:
            self.norm2 = nn.LayerNorm(width, EPSILON)
            self.cross_attn = _CrossAttention(width, config.heads, config.token_channels)
        layers = nn.Linear(width, hidden), nn.GELU("tanh"), nn.Linear(hidden, width)
        self.mlp = nn.ModuleDict({"mlp": nn.Sequential(*layers)})
        self.adaLN_modulation = nn.Sequential(nn.SiLU(), nn.Linear(width, 6 * width))

    def forward(self, cells: Tensor, time: Tensor, remembered: Tensor | None) -> Tensor:
        shift, scale, gain, shift_2, scale_2, gain_2 = self.adaLN_modulation(time).chunk(6, dim=2)
        cells = cells.addcmul(gain, self.self_attn(shift.addcmul(_normed(cells), 1 + scale)))
        if self.cross_attn and remembered is None:
            cells = cells + self.cross_attn.of_zero_tokens()
        elif self.cross_attn:
            cells = cells + self.cross_attn(self.norm2(cells), remembered)
        return cells.addcmul(gain_2, self.mlp["mlp"](shift_2.addcmul(_normed(cells), 1 + scale_2)))


class Dit(nn.Module):
    pos_emb: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        width, channels, self._concatenated = (
            config.width,
            config.latent_channels,
            config.concatenated,
        )
        layers = nn.Linear(2 * TIME_FREQUENCIES, width), nn.SiLU(), nn.Linear(width, width)
        self.t_embedder = nn.ModuleDict({"mlp": nn.Sequential(*layers)})
        self.vis_proj = nn.Conv3d(channels, channels, 1)
        self.input_layer = nn.Linear(channels * (1 + config.concatenated), width)
        self.blocks = nn.ModuleList(_Block(config) for _ in range(config.depth))
        self.out_layer = nn.Linear(width, channels)
        along = torch.arange(config.latent_side)
        cells = torch.stack(torch.meshgrid(along, along, along, indexing="ij"), dim=3)
        angles = _angles(cells.flatten(0, 2), width // 6)
        self.register_buffer("pos_emb", torch.cat([angles.sin(), angles.cos()], dim=2).flatten(1))

    def remember(self, tokens: Tensor) -> Memory:
        """Of (batch or 1, count, token_channels) image tokens."""
        layers = (layer for layer in self.modules() if isinstance(layer, _CrossAttention))
        return [_heads(layer.to_kv(tokens), 2, layer.heads) for layer in layers]

    def forward(self, noisy: Tensor, visible: Tensor, t: Tensor, memory: Memory | None) -> Tensor:
        """Latents are (batch, channel, z, y, x), and `t` is (batch,). No memory is zero tokens."""
        visible = self.vis_proj(visible).expand_as(noisy)
        joined = torch.cat([noisy, visible], dim=1) if self._concatenated else noisy + visible
        cells = self.input_layer(joined.flatten(2).mT) + self.pos_emb
        angles = _angles(1000 * t, TIME_FREQUENCIES)
        time = self.t_embedder["mlp"](torch.cat([angles.cos(), angles.sin()], dim=1))[:, None]
        for i, block in enumerate(self.blocks):
            cells = block(cells, time, memory[i] if memory else None)
        return self.out_layer(_normed(cells, 1e-5)).mT.reshape(noisy.shape)

    @torch.no_grad()
    def prepare_to_train(self) -> None:
        """Start with attention that falls on nearby cells, which takes long to learn unaided."""
        width = self.pos_emb.shape[1]
        places = self.pos_emb - self.pos_emb.mean(dim=0)
        _, spreads, directions = torch.linalg.svd(places, full_matrices=False)
        kept = spreads > 0.05 * spreads[0]
        whitening = directions[kept] * (spreads[0] / spreads[kept, None]) ** 0.7
        for layer in self.modules():
            if isinstance(layer, _SelfAttention):
                shared = torch.randn(width, len(whitening)) @ whitening / len(whitening) ** 0.5
                for part in (slice(width), slice(width, 2 * width)):
                    layer.to_qkv.weight[part] = 0.5 * layer.to_qkv.weight[part] + 0.3 * shared
                    layer.to_qkv.bias[part] = -0.3 * shared @ self.pos_emb.mean(dim=0)
        for parameter in self.out_layer.parameters():
            parameter.zero_()
