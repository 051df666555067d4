"""What model-based agents share: fitting the model, and where its rewards come from."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy import ndarray

from ecmem.agents.neural import NeuralAgent, NeuralConfig
from ecmem.errors import InputError
from ecmem.imports import import_path, locate
from ecmem.memory.fields import Field
from ecmem.networks.adam import Adam
from ecmem.networks.dynamics import Dynamics
from ecmem.networks.encoders import ActionScale
from ecmem.settings import UNSAVED, changed, setting


@dataclass(frozen=True)
class ModelConfig(NeuralConfig):
    warmup_steps: int = changed(NeuralConfig, "warmup_steps", 1000)
    hidden: tuple[int, ...] = changed(NeuralConfig, "hidden", (64, 64))
    models: int = setting(1, "The models of the ensemble.", least=1)
    model_hidden: tuple[int, ...] = setting((64, 64), "Their hidden layers.", least=1)
    lookahead: int = setting(20, "The steps of an imagined trajectory.", least=1)
    reward_function: Any = setting(  # noqa: RUF009
        None, "module:function of batches (obs, action, next_obs); by default rewards are learnt."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if callable(self.reward_function) and (path := import_path(self.reward_function)):
            object.__setattr__(self, "reward_function", path)

    @property
    def round_updates(self) -> int:
        return self.train_every


class Modelled(NeuralAgent):
    def build_model(self) -> None:
        config, space = self.config, self.observation_space
        if not isinstance(space, spaces.Box) or self.encoder.images:
            raise InputError(
                f"a model needs a Box of features to predict, not {space!s:.80}; "
                "use the wrapper FlattenObservation, or em-td3"
            )
        self.scale, function = ActionScale(self.action_space), config.reward_function
        if function == UNSAVED:
            raise InputError("reward_function could not be saved; in Python, pass it again")
        self._reward = (
            locate(function, "reward_function") if isinstance(function, str) else function
        )
        if not (self._reward is None or callable(self._reward)):
            raise InputError(f"reward_function must be a function, not {function!r:.60}")
        self.model = Dynamics(space, self.scale.size, config.model_hidden, config.models, self.rng)
        self.model_optimizer = Adam(self.model.weights, config.learning_rate)
        self._fit_model = self.fuse(
            lambda batch: self.model_optimizer.minimize(lambda: self.model.loss(batch)), finish=None
        )

    def fit_model(self) -> dict[str, float]:
        """Each model gets draws of its own."""
        config = self.config
        count = config.round_updates * config.batch_size
        batch = self.memory.sample(count * config.models)
        obs, next_obs = (flat(batch[key]) for key in ("obs", "next_obs"))
        rows = {"obs": obs, "action": self.scale.to_unit(batch["action"])}
        rows["outcome"] = np.c_[next_obs - obs, batch["reward"]].astype("f")
        rows["terminated"] = batch["terminated"].astype("f")
        self.model.rescale(obs, rows["outcome"])
        rows = {name: x.reshape(count, config.models, *x.shape[1:]) for name, x in rows.items()}
        outcome = self.fit(self._fit_model, rows, config.batch_size)
        self.updates += config.round_updates
        return {"model_loss": outcome.loss}

    def rewards(self, obs: ndarray, actions: ndarray, steps: ndarray) -> ndarray:
        """Of imagined steps [N, S + 2] from flat `obs`, by unit `actions`."""
        if self._reward is None:
            return steps[:, -2]
        shape = len(obs), *(self.observation_space.shape or ())
        found = self._reward(
            obs.reshape(shape), self.scale.from_unit(actions), steps[:, :-2].reshape(shape)
        )
        return Field.of("reward_function's result", float).check(found, len(obs))


def flat(obs: ndarray) -> ndarray:
    return obs.reshape(len(obs), -1).astype(np.float32)
