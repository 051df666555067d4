"""What novelty adds to a round of em-td3 at 1,000,000 steps: python experiments/speed/novelty.py

Two agents take turns on HalfCheetah, 100 steps and their round of updates each.
"""

import time
from pathlib import Path

import gymnasium
import numpy as np

import ecmem

RESULTS = Path(__file__).resolve().parents[1] / "results/speed_novelty.csv"
TURNS = 30


def episode(env: gymnasium.Env) -> tuple:
    """One of random actions, as `add_episode` takes it."""
    observations = [env.reset()[0]]
    actions = [env.action_space.sample() for _ in range(1000)]
    rewards = []
    for action in actions:
        obs, reward, *_ = env.step(action)
        observations.append(obs)
        rewards.append(reward)
    return np.array(observations), np.array(actions), np.array(rewards), False


def turn(agent, env, obs) -> tuple:
    began = time.perf_counter()
    for _ in range(100):
        action = agent.act(obs)
        next_obs, reward, *_ = env.step(action)
        agent.observe(obs, action, reward, next_obs, False, False)
        agent.update()
        obs = next_obs
    return time.perf_counter() - began, obs


def main() -> None:
    envs = [gymnasium.make("HalfCheetah-v5") for _ in range(2)]
    observations = [env.reset(seed=0)[0] for env in envs]
    episodes = [episode(envs[0]) for _ in range(20)]
    both = (envs[0].observation_space, envs[0].action_space)
    settings = {"warmup_steps": 0, "redistribute": False, "threads": 1}
    agents = [ecmem.make_agent("em-td3", *both, novelty=x, **settings) for x in (0, 1)]
    for agent in agents:
        for each in episodes * 50:
            agent.memory.add_episode(*each)
    seconds = np.zeros((1 + TURNS, 2))
    for row, which in np.ndindex(seconds.shape):
        seconds[row, which], observations[which] = turn(
            agents[which], envs[which], observations[which]
        )
    plain, novel = 1000 * np.median(seconds[1:], axis=0)
    ratio = np.median(seconds[1:, 1] / seconds[1:, 0])
    header = "steps stored,ms without novelty,ms with it,ratio"
    RESULTS.write_text(f"{header}\n{len(agents[1].memory)},{plain:.0f},{novel:.0f},{ratio:.2f}\n")
    print(RESULTS.read_text())


if __name__ == "__main__":
    main()
