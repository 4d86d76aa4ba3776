"""Trains VolFill: first the VAE, then the DiT on its latents."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from amodal_recon.completion.calibration import outcomes, platt_scaling
from amodal_recon.completion.training import (
    Job,
    Seed,
    Stage,
    Worker,
    fit,
    replayed,
    simulated,
    steps_done,
)
from amodal_recon.completion.volfill import flow
from amodal_recon.completion.volfill.completer import VolFillCompleter, load_model
from amodal_recon.completion.volfill.config import SMALL, Config
from amodal_recon.completion.volfill.examples import Example, examples
from amodal_recon.completion.volfill.model import VolFill, save_weights
from amodal_recon.completion.weights import uncalibrated
from amodal_recon.errors import InputError
from amodal_recon.jit import Array
from amodal_recon.priors.moge import Moge
from amodal_recon.settings import Settings
from amodal_recon.simulation.outings import TRAINING, Places

VAE_STEPS, VAE_BATCH, VAE_RATE = 2000, 2, 4e-3
DIT_STEPS, DIT_BATCH, DIT_RATE = 4600, 6, 3e-3
CALIBRATION_VIEWS = 60
VISIBLE_SHARE = 0.15  # of the VAE's fields: it must encode both kinds
VAE_KEPT_BYTES = 1 << 30
STATISTICS_FIELDS = 64


class _Losses:
    def __init__(self, model: VolFill, places: Places, worker: Worker, moge: Moge | None) -> None:
        self.model, self._worker, self._moge = model.to(worker.device), worker, moge
        self._examples = partial(examples, model.config, places)
        self._fresh = max(worker.simulators // 3, 1)
        # A field of the released size fills a GPU by itself.
        self._batches = worker.batches if model.config.grid <= SMALL.grid else 1

    def _stream(self, run: Seed) -> Iterator[Example]:
        return simulated(self._examples, run, self._worker.simulators)

    def _tensor(self, fields: list[Array]) -> Tensor:
        return torch.from_numpy(np.array(fields)).to(self._worker.device)

    def of_vae(self, run: Seed, left: int) -> Iterator[Tensor]:
        rng, kept = np.random.default_rng(run), VAE_KEPT_BYTES // (8 * self.model.config.grid**3)
        lead, size = min(left, kept, 200), VAE_BATCH * self._batches
        for batch in replayed(self._stream(run), run, size, self._fresh, lead, kept):
            fields = [e.visible if rng.random() < VISIBLE_SHARE else e.whole for e in batch]
            yield self.model.vae.loss(
                self._tensor([f[..., :: rng.choice([1, -1])] for f in fields])
            )

    @torch.no_grad()
    def measure_latents(self, seed: Seed, count: int) -> None:
        model, some = self.model, islice(self._stream(seed), count)
        latents = torch.cat([model.vae.encoder(self._tensor([e.whole]))[0] for e in some])
        std, mean = torch.std_mean(latents, dim=(0, 2, 3, 4), keepdim=True)
        model.latent_mean[:], model.latent_std[:] = mean[0], std[0].clamp(min=1e-6)

    def _encoded(self, run: Seed) -> Iterator[list[Tensor]]:
        """Each example as it is and mirrored: whole latent, visible latent and any features."""
        for visible, whole, colour in self._stream(run):
            fields = [each[..., ::way] for way in (1, -1) for each in (whole, visible)]
            with torch.no_grad():
                latents = self.model.encode(self._tensor(fields))
            for way, pair in zip((1, -1), latents.split(2), strict=True):
                if colour and self._moge:
                    yield [*pair, self._moge.features(colour.rgb[:, ::way].copy())]
                else:
                    yield [*pair]

    def of_dit(self, run: Seed, left: int) -> Iterator[Tensor]:
        config = self.model.config
        kept = self._worker.kept_bytes // (
            8 * config.latent_channels * config.latent_side**3 + 4000 * config.feature_channels
        )
        lead, size = min(2 * left, kept, 400), DIT_BATCH * self._batches
        for batch in replayed(self._encoded(run), run, size, 2 * self._fresh, lead, kept):
            whole, visible, *features = zip(*batch, strict=True)
            tokens = None
            if features:  # images differ in shape, and attention is blind to repeats
                most = max(map(len, features[0]))
                tokens = torch.stack([f[torch.arange(most) % len(f)] for f in features[0]])
                tokens = self.model.conditioner_proj(tokens)
            with self._worker.autocast():
                loss = flow.loss(self.model.dit, torch.stack(whole), torch.stack(visible), tokens)
            yield loss


def train(name: str, job: Job, worker: Worker) -> Path:
    """Train volfill or volfill-small, and return the path of the weights."""
    if job.start:
        model, moge = load_model(name, job.start)
    else:
        model = VolFill(SMALL if name == "volfill-small" else Config())
        model.dit.prepare_to_train()
        moge = Moge(job.folder, worker.device) if model.config.feature_channels else None
    model.calibration[:] = uncalibrated()
    model.config = model.config.model_copy(update={"in_view": True})
    losses, weights = _Losses(model, job.places, worker, moge), job.weights_for(name, "dit")
    vae_done, dit_done, facts = steps_done(job, "vae"), steps_done(job, "dit"), {}
    usual_steps = 0 if job.start else VAE_STEPS
    vae_steps = job.vae_steps or (vae_done if vae_done and dit_done else usual_steps)
    if dit_done and vae_steps > vae_done:
        raise InputError(
            f"The DiT in {job.folder} was trained on the VAE as it is: repeat the options of the "
            "first run, or train into a new folder."
        )
    if vae_steps:
        stage = Stage("vae", model.vae, losses.of_vae, VAE_RATE, vae_steps)
        facts["vae"] = fit(stage, job, worker, lambda _: None)
        losses.measure_latents([TRAINING, job.seed], min(vae_steps, STATISTICS_FIELDS))

    rest = nn.ModuleDict({key: part for key, part in model.named_children() if key != "vae"})
    for key in ("latent_mean", "latent_std"):  # checkpointed and shared with the DiT that they fit
        rest.register_buffer(key, getattr(model, key))
    stage = Stage("dit", rest, losses.of_dit, DIT_RATE, job.steps or DIT_STEPS)
    facts["dit"] = fit(
        stage, job, worker, lambda dit: save_weights(model, weights, {**facts, "dit": dit})
    )
    if worker.rank == 0:
        completer = VolFillCompleter(model.eval(), moge, Settings())
        rows = outcomes(completer, job.places, min(stage.steps // 50, CALIBRATION_VIEWS))
        model.calibration[:] = platt_scaling(rows)
        save_weights(model, weights, facts)
    return weights
