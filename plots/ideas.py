"""Draws the pictures of sweeps, credit and the graph, from real memories: python plots/ideas.py"""

from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

import ecmem
from ecmem.diagnostics.figures import COLOURS, new_figure, save_figure

PLOTS = Path(__file__).resolve().parent


def sweeps() -> None:
    """A critic that has learnt nothing, on an episode that ends well and on one that ends badly."""
    with new_figure(8, 2.6) as figure:
        for axes, reward in zip(figure.subplots(1, 2), (1, -1), strict=True):
            memory = ecmem.EpisodicMemory(30, Discrete(31), Discrete(1), gamma=0.97)
            memory.add_episode(range(31), [0] * 30, [0] * 29 + [reward], terminated=True)
            styles = {"max": "o-", "lean": "s-", "one-step": "x:"}
            for (rule, style), colour in zip(styles.items(), COLOURS, strict=False):
                memory.sweep(np.zeros(30), rule=rule, blend=0.5)
                targets = memory.get(memory.ids())["target"]
                axes.plot(targets, style, color=colour, label=rule, markersize=4)
            axes.set(title=f"The last step pays {reward:+}", xlabel="step", ylabel="target")
        axes.legend()
    save_figure(figure, PLOTS / "sweeps.png")


def credit() -> None:
    env, rng = gymnasium.make("Pendulum-v1"), np.random.default_rng(0)
    memory = ecmem.EpisodicMemory(10_000, env.observation_space, env.action_space)
    for seed in range(50):
        observations, earned = [env.reset(seed=seed)[0]], np.zeros(200)
        actions = rng.uniform(-2, 2, (200, 1))
        for time, action in enumerate(actions):
            obs, earned[time], *_ = env.step(action)
            observations.append(obs)
        paid = np.zeros(200)
        paid[19::20] = earned.reshape(10, 20).sum(axis=1)
        memory.add_episode(observations, actions, paid, terminated=False)
    with new_figure(8, 2.6) as figure:
        left, right = figure.subplots(1, 2)
        left.bar(range(200), paid, width=2, color=COLOURS[1])
        left.set(title="What the memory is given", xlabel="step", ylabel="reward")
        right.plot(earned, color="0.8", linewidth=5, label="the true reward")
        right.plot(memory.redistribute()[-200:], color=COLOURS[0], label="credit")
        right.set(title="What it works out", xlabel="step")
        right.legend(loc="lower center", ncols=2)
        right.margins(y=0.25)
    save_figure(figure, PLOTS / "credit.png")


def graph() -> None:
    """Two episodes cross in a room. One is paid at its end, and the other is not."""
    paid = [(4, y) for y in range(7)]
    unpaid = [(x, 2) for x in range(9)]
    with new_figure(8, 2.9) as figure:
        for axes, merge in zip(figure.subplots(1, 2), (None, "exact"), strict=True):
            memory = ecmem.EpisodicMemory(99, Discrete(99), Discrete(2), gamma=0.9, merge=merge)
            for action, cells in enumerate((unpaid, paid)):
                rewards = np.r_[np.zeros(len(cells) - 2), action]
                states = [9 * y + x for x, y in cells]
                memory.add_episode(states, [action] * len(rewards), rewards, terminated=True)
            memory.sweep(np.zeros(len(memory)))
            steps = memory.get(memory.ids())
            y, x = np.divmod(steps["obs"], 9)
            arrows = axes.quiver(
                *(x, y, 0.85 * (1 - steps["action"]), 0.85 * steps["action"], steps["target"]),
                angles="xy", scale_units="xy", scale=1, width=0.014, clim=(0, 1),
            )  # fmt: skip
            axes.text(4, 6, "reward 1", ha="center", va="bottom")
            axes.text(8, 2, "0", va="center")
            axes.set(title=f"merge={merge!r}", xlim=(-0.5, 8.5), ylim=(-0.3, 6.8), aspect="equal")
            axes.axis("off")
        figure.colorbar(arrows, label="target")
    save_figure(figure, PLOTS / "graph.png")


if __name__ == "__main__":
    sweeps()
    credit()
    graph()
