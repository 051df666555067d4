"""Cloning by a conditional VAE: the baseline VAE-BC of Fujimoto, Meger and Precup (2019)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import ndarray

from ecmem.agents.offline.bc import BC
from ecmem.agents.offline.config import OfflineConfig
from ecmem.networks.backend import Tensor
from ecmem.networks.encoders import ActionScale
from ecmem.networks.vae import LATENT_CLIP, ActionVAE
from ecmem.networks.xla import Tensors
from ecmem.settings import setting


@dataclass(frozen=True)
class VAEConfig(OfflineConfig):
    kl_weight: float = setting(0.5, "The weight of the VAE's KL term.", least=0)


class VAEBC(BC):
    Config = VAEConfig

    def make_networks(self) -> list[Tensor]:
        vae = ActionVAE(self.network, ActionScale(self.action_space).size, self.config.kl_weight)
        self.action_encoder, self.policy_network = vae.encoder, vae.decoder
        self._latent_size, self._loss = vae.latent_size, vae.loss
        return vae.variables

    def act(self, obs: Any, deterministic: bool = False) -> ndarray:
        if deterministic:
            latent, noise = np.zeros(self._latent_size, "f"), np.zeros(self.scale.size)
        else:
            latent = self.normal(self._latent_size).clip(-LATENT_CLIP, LATENT_CLIP)
            noise = self.config.exploration_noise * self.normal(self.scale.size)
        return self.scale.from_unit(np.tanh(self.policy_output(obs, extra=latent)) + noise)

    def more_inputs(self, rows: int) -> dict[str, ndarray]:
        return {"noise": self.normal(rows, self._latent_size)}

    def loss(self, batch: Tensors) -> tuple[Tensor, Tensor]:
        return self._loss(batch["obs"], batch["action"], batch["noise"])
