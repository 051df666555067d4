"""Slow, obvious versions of the memory and its rules, written from their definitions."""

import numpy as np
from gymnasium import spaces
from hypothesis import strategies as st

import ecmem

OBSERVATIONS = spaces.Box(-np.inf, np.inf, (1,), np.float64)
ACTIONS = spaces.Box(-1, 1, (1,), np.float32)


def candidates(rewards, discounts, values):
    """Candidate h, for every h: h discounted rewards, then the discounted value."""
    return [
        sum(np.prod(discounts[:k]) * rewards[k] for k in range(h))
        + np.prod(discounts[:h]) * values[h - 1]
        for h in range(1, len(rewards) + 1)
    ]


def first_target(rewards, discounts, values, rule, horizon=None, blend=0.7, floor=False, rise=0.9):
    """The target of the first step of a trajectory."""
    rewards, discounts, values = rewards[:horizon], discounts[:horizon], np.array(values[:horizon])
    if rule == "twin":
        both = [candidates(rewards, discounts, values[:, i]) for i in (0, 1)]
        crossed = [both[1 - i][np.argmax(both[i])] for i in (0, 1)]
        return [max(crossed[i], both[i][0]) if floor else crossed[i] for i in (0, 1)]
    if rule == "lean":
        rest = rewards[1:], discounts[1:], values[1:]
        gain = first_target(*rest, rule, blend=blend, rise=rise) - values[0] if rest[0] else 0
        return rewards[0] + discounts[0] * (values[0] + (rise if gain > 0 else blend) * gain)
    options = candidates(rewards, discounts, values)
    if rule == "blend":
        weights = [(1 - blend) * blend**k for k in range(len(options) - 1)]
        return np.dot([*weights, blend ** (len(options) - 1)], options)
    return {"one-step": options[0], "max": max(options)}[rule]


class SlowMemory:
    """A list of dicts that forgets nothing, and works out what is live when asked."""

    def __init__(self, capacity, gamma):
        self.capacity, self.gamma = capacity, gamma
        self.steps, self.open, self.cleared = [], {}, 0

    def add(self, obs, action, reward, next_obs, terminated, truncated, stream=0):
        step = {"id": len(self.steps), "obs": obs, "action": action, "reward": reward}
        step |= {"next_obs": next_obs, "next_id": -1, "terminated": terminated}
        step["truncated"] = truncated and not terminated
        if previous := self.open.pop(stream, None):
            if previous["next_obs"] == obs:
                previous["next_id"] = step["id"]
            else:
                previous["truncated"] = True
        if not (terminated or truncated):
            self.open[stream] = step
        self.steps.append(step)

    def live(self):
        return self.steps[self.cleared :][-self.capacity :]

    def onward(self, step):
        chain = [step]
        while chain[-1]["next_id"] >= 0:
            chain.append(self.steps[chain[-1]["next_id"]])
        return chain

    def trajectories(self):
        followers = {step["next_id"] for step in self.live()}
        heads = [step for step in self.live() if step["id"] not in followers]
        return [[step["id"] for step in self.onward(head)] for head in heads]

    def mc_return(self, step):
        return sum(self.gamma**k * later["reward"] for k, later in enumerate(self.onward(step)))

    def target(self, step, value_fn, most=None, **options):
        chain = self.onward(step)[:most]
        discounts = [0.0 if later["terminated"] else self.gamma for later in chain]
        values = value_fn(np.array([later["next_obs"] for later in chain]))
        return first_target([later["reward"] for later in chain], discounts, values, **options)


def one_value(next_obs):
    return np.round(5 * np.sin(7 * next_obs[:, 0]))


def two_values(next_obs):
    return np.stack([one_value(next_obs), np.round(5 * np.cos(3 * next_obs[:, 0]))], axis=1)


# Small whole numbers and these discounts keep all sums exact, so that ties are true ties.
_EVENTS = ["step"] * 10 + ["terminate", "truncate", "both", "reset", "episode", "relabel", "read"]
histories = st.tuples(
    st.integers(1, 24),
    st.sampled_from([0.0, 0.5, 0.75, 1.0]),
    st.lists(
        st.tuples(st.sampled_from(_EVENTS), st.integers(0, 2), st.integers(-3, 3)),
        min_size=1,
        max_size=60,
    ),
    st.integers(0, 150),
)

rule_options = st.fixed_dictionaries(
    {
        "rule": st.sampled_from(["one-step", "max", "blend", "lean", "twin"]),
        "horizon": st.none() | st.integers(1, 8),
        "blend": st.sampled_from([0.0, 0.3, 0.7, 1.0]),
        "floor": st.booleans(),
        "rise": st.sampled_from([0.9, 1.0]),
    }
).filter(lambda options: options["rise"] >= options["blend"])


def play(history):
    """The real memory and the slow one, after the same history."""
    capacity, gamma, events, clear_at = history
    memory = ecmem.EpisodicMemory(capacity, OBSERVATIONS, ACTIONS, gamma=gamma, seed=0)
    slow, fresh, at = SlowMemory(capacity, gamma), iter(range(10**6)), {}
    for index, (event, stream, reward) in enumerate(events):
        if index == clear_at:
            memory.clear()
            slow.cleared, slow.open = len(slow.steps), {}
        if event == "read" and len(memory):
            memory.get(memory.ids())
        elif event == "relabel" and len(memory):
            step = slow.live()[stream % len(memory)]
            step["reward"] = reward
            memory.update([step["id"]], reward=[reward])
        elif event == "episode":
            length, ends = reward + 4, bool(stream % 2)
            observations = [[next(fresh)] for _ in range(length + 1)]
            memory.add_episode(observations, [[0.5]] * length, range(length), ends)
            for t in range(length):
                last = t == length - 1
                slow.add(observations[t], [0.5], t, observations[t + 1], last and ends, last, None)
        else:
            obs = at[stream] if stream in at and event != "reset" else [next(fresh)]
            at[stream] = [next(fresh)]
            ends = event in ("terminate", "both"), event in ("truncate", "both")
            for each in (memory, slow):
                each.add(obs, [reward / 4], reward, at[stream], *ends, stream=stream)
    return memory, slow


def counting_memory(lengths, capacity=100, terminated=False, reward=1.0, **options):
    """Episodes of those lengths, in which the observation counts the steps."""
    memory = ecmem.EpisodicMemory(capacity, OBSERVATIONS, ACTIONS, **{"seed": 0} | options)
    for length in lengths:
        observations = np.arange(length + 1.0)[:, None]
        memory.add_episode(observations, np.zeros((length, 1)), np.full(length, reward), terminated)
    return memory


def constant(value):
    return lambda next_obs: np.full(len(next_obs), value)
