"""The wrappers that come with ecmem. A config can name these, Gymnasium's, or anyone's."""

from typing import Any

import gymnasium

from ecmem.errors import whole_number
from ecmem.memory.fields import Field

Step = tuple[Any, Any, bool, bool, dict[str, Any]]
Wrapper = gymnasium.Wrapper[Any, Any, Any, Any]

_REWARD = Field.of("the environment's reward", float)


class FrameSkip(Wrapper):
    """Repeats each action `skip` times, or until the episode ends, and sums the rewards."""

    def __init__(self, env: gymnasium.Env[Any, Any], skip: int = 4) -> None:
        super().__init__(env)
        self._skip = whole_number("skip", skip)

    def step(self, action: Any) -> Step:
        total = 0.0
        for _ in range(self._skip):
            obs, reward, terminated, truncated, info = self.env.step(action)
            total += float(reward)
            if terminated or truncated:
                break
        return obs, total, terminated, truncated, info


class FixedSeed(Wrapper):
    """Begins every episode from one seed, so that a generated level stays the same."""

    def __init__(self, env: gymnasium.Env[Any, Any], seed: int = 0) -> None:
        super().__init__(env)
        self._seed = whole_number("seed", seed, 0)

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        return self.env.reset(**options | {"seed": self._seed})


class DelayReward(Wrapper):
    """Pays the undiscounted sum of rewards every `delay` steps, and at the episode's end."""

    def __init__(self, env: gymnasium.Env[Any, Any], delay: int) -> None:
        super().__init__(env)
        self._delay, self._waited, self._owed = whole_number("delay", delay), 0, 0.0

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self._waited, self._owed = 0, 0.0
        return self.env.reset(**options)

    def step(self, action: Any) -> Step:
        obs, reward, terminated, truncated, info = self.env.step(action)
        self._waited, self._owed, paid = self._waited + 1, self._owed + float(reward), 0.0
        if self._waited == self._delay or terminated or truncated:
            self._waited, self._owed, paid = 0, 0.0, self._owed
        return obs, paid, terminated, truncated, info


class KeepScore(Wrapper):
    """Sums an episode's rewards beneath the other wrappers, so that none alters a result."""

    score = 0.0

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        self.score = 0.0
        return self.env.reset(**options)

    def step(self, action: Any) -> Step:
        obs, reward, terminated, truncated, info = self.env.step(action)
        if getattr(reward, "shape", ()) != () or not isinstance(reward, float | int):
            reward = float(_REWARD.check(reward))
        self.score += reward
        return obs, reward, terminated, truncated, info
