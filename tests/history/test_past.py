"""A tracker's states, beside the same past written out by hand."""

import numpy as np
import pytest
from gymnasium import spaces

import ecmem
from ecmem.history.past import HistorySettings, Lookup, Past, Total
from ecmem.history.stored import WithHistory
from ecmem.returns.rules import Rule

OBS = spaces.Dict({"card": spaces.Discrete(3, start=1), "place": spaces.Box(-1, 1, (2,))})
ACTIONS = spaces.Discrete(2)
PASTS = [
    Past(3, 2, True, True, True),
    Past(action_window=2),
    Past(first=True),
    Past(action_sums=True),
    Past(obs_fading=True, action_fading=True, totals=(Total(1), Total(0, obs=4))),
    Past(1, obs_sums=True, lookup=Lookup(counted=0, key=0, values=3, levels=4)),
]


def sums_by_hand(past, flat, taken):
    fading = 0.9 ** np.arange(len(taken))[::-1]
    sums = [
        (past.lookup, flat[:, :3].sum(axis=0)),
        (past.obs_sums, flat.sum(axis=0)),
        (past.action_sums, taken.sum(axis=0)),
        (past.obs_fading, fading @ flat),
        (past.action_fading, fading @ taken),
        (past.totals, [taken[:, 1].sum(), taken[:, 0] @ flat[:, 4]]),
    ]
    return [values for is_wanted, values in sums if is_wanted]


def shown_by_hand(past, observations, actions):
    """What is shown at the last of the observations, after those actions."""
    flat = np.array([spaces.flatten(OBS, obs) for obs in observations])
    taken = np.eye(2)[actions]
    steps = len(actions)
    sums = sums_by_hand(past, flat[:-1], taken)
    parts = [flat[-1], [steps if sums else 0], *sums]
    if past.first:
        parts.append(flat[0] if steps else np.zeros(5))
    for lag in range(1, past.obs_window + 1):
        if lag > steps:
            parts.append(np.zeros(5))
        else:
            parts += [flat[-1 - lag, :3], flat[-1 - lag, 3:] - flat[-1, 3:]]
    for lag in range(1, past.action_window + 1):
        parts.append(np.zeros(2) if lag > steps else taken[-lag])
    if past.lookup:
        count = sum(obs["card"] == observations[-1]["card"] for obs in observations)
        parts += [[count], np.arange(4) == count]
    return np.concatenate(parts)


def interleaved(memory, past, steps, after_each=lambda: None):
    """Fill the memory from three streams. Returns what each id shows, and what follows it."""
    rng = np.random.default_rng(0)
    OBS.seed(0)
    episodes = [([OBS.sample()], []) for _ in range(3)]
    expected = {}
    for _ in range(steps):
        stream = int(rng.integers(3))
        observations, actions = episodes[stream]
        before = shown_by_hand(past, observations, actions)
        observations.append(OBS.sample())
        actions.append(int(rng.integers(2)))
        ended = rng.random() < 0.1
        step = observations[-2], actions[-1], rng.random(), observations[-1], ended, False
        step_id = memory.add(*step, stream=stream)
        expected[step_id] = before, shown_by_hand(past, observations, actions)
        if ended:
            episodes[stream] = [OBS.sample()], []
        after_each()
    return expected


@pytest.mark.parametrize("past", PASTS)
def test_draws_show_each_step_s_own_past(past):
    memory = ecmem.EpisodicMemory(200, OBS, ACTIONS, seed=0)
    expected = interleaved(memory, past, 150)
    view = WithHistory(memory, past)

    options = {"prioritized": False, "beta": 0.4}
    one_step = Rule("one-step")
    batch = view.sample_targets(99, lambda x: x.sum(axis=1), window=5, rule=one_step, **options)
    obs, next_obs = np.swapaxes([expected[step_id] for step_id in batch["id"]], 0, 1)
    np.testing.assert_allclose(batch["obs"], obs, atol=1e-5)
    values = np.where(batch["terminated"], 0, next_obs.sum(axis=1))
    np.testing.assert_allclose(batch["target"], batch["reward"] + 0.99 * values, atol=1e-4)

    memory.sweep(view.informed(lambda x: x.sum(axis=1)), rule=one_step)
    np.testing.assert_allclose(memory.get(batch["id"])["target"], batch["target"], atol=1e-4)

    batch = view.sample(99, n_step=2, **options)
    following = memory.get(batch["id"])["next_id"]
    last_ids = np.where(following < 0, batch["id"], following)
    np.testing.assert_allclose(batch["next_obs"], [expected[x][1] for x in last_ids], atol=1e-5)


def test_a_past_outlives_its_evicted_steps_and_a_resume():
    past = PASTS[0]
    memory = ecmem.EpisodicMemory(40, OBS, ACTIONS)
    view = WithHistory(memory, past)
    expected = interleaved(memory, past, 150, after_each=view.sweep)
    assert len(view.heads()["ids"])
    resumed = WithHistory(memory)
    resumed.load_state_dict(view.state_dict())
    slots = memory.graph.live_slots(memory.ids())
    by_hand = [expected[step_id][1] for step_id in memory.ids()]
    np.testing.assert_allclose(view.next_obs(slots), by_hand, atol=1e-5)
    np.testing.assert_array_equal(resumed.next_obs(slots), view.next_obs(slots))


@pytest.mark.parametrize(
    ("given", "taken"), [("Auto", "auto"), (True, "auto"), ("false", False), (0, False), ("4", 4)]
)
def test_the_setting_is_read_as_it_is_typed(given, taken):
    assert repr(HistorySettings(given).history) == repr(taken)


@pytest.mark.parametrize("given", [-1, 2.5, "long", None])
def test_other_values_of_the_setting_are_refused(given):
    with pytest.raises(ecmem.InputError, match="auto, false or a number of steps"):
        HistorySettings(given)
