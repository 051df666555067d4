"""A wide range of amounts is narrowed to the part that a task has use for, and only then."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import ecmem
from ecmem.policy import standalone
from tests.export.test_export import exported_actions

SHOP = "tests.exploration.test_ranging:Shop"
SMALL = {"hidden": (32, 32), "batch_size": 32, "warmup_steps": 1000, "train_every": 50}
QUIET = SMALL | {"eval_episodes": 0, "progress": False}


class Shop(gymnasium.Env):
    """It shows a demand around `usual`. Each unit sold earns 1, and each one left costs 1.

    The second action is a dial that does nothing.
    """

    observation_space = spaces.Box(0, np.inf, (1,), float)

    def __init__(self, usual=20, most=3000, dtype="float32", least=0):
        self.usual = usual
        self.action_space = spaces.Box(np.array([least, -1]), np.array([most, 1]), dtype=dtype)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.next_demand(), {}

    def next_demand(self):
        self.demand = self.usual * self.np_random.uniform(0.5, 1.5)
        return np.array([self.demand])

    def step(self, action):
        assert self.action_space.contains(action)
        reward = self.earned(*self.orders(action))
        self.time += 1
        return self.next_demand(), reward, False, self.time == 10, {}

    def orders(self, action):
        return [float(action[0])]

    def earned(self, order):
        return self.demand - abs(order - self.demand)


class Grocer(Shop):
    """It also sells 1,000 of a cheap thing, and a few hundred of those are lost in the noise."""

    def __init__(self):
        super().__init__()
        self.action_space = spaces.Box(0, 30_000, (2,))

    def orders(self, action):
        return action.tolist()

    def earned(self, order, cheap):
        return super().earned(order) + 0.02 * (1000 - abs(cheap - 1000))


class Wholesaler(Shop):
    """An order is placed with one of two suppliers, of which the first takes a fee."""

    def __init__(self):
        super().__init__()
        order = spaces.Box(0, 3000, (1,))
        self.action_space = spaces.Dict(supplier=spaces.Discrete(2), order=order)

    def orders(self, action):
        return float(action["order"][0]), action["supplier"]

    def earned(self, order, supplier):
        return super().earned(order) - 5 * (supplier == 0)


class Lottery(Shop):
    """Each unit costs 1, and only a very large order wins."""

    def earned(self, order):
        return 10_000 * (order > 2000) - order


class Closed(Shop):
    def earned(self, order):
        return self.np_random.normal()


def after_the_warmup(env, **settings):
    """An agent that has been through its warm-up, and has made no update."""
    agent = ecmem.make_agent("em-td3", env.observation_space, env.action_space, **SMALL | settings)
    obs, _ = env.reset(seed=0)
    for _ in range(agent.config.warmup_steps):
        action = agent.act(obs)
        next_obs, reward, _, truncated, _ = env.step(action)
        agent.observe(obs, action, reward, next_obs, False, truncated)
        agent.update()
        obs = env.reset()[0] if truncated else next_obs
    return agent


@pytest.mark.parametrize(
    ("usual", "most", "dtype"),
    [(20, 3000, "float32"), (20, 3000, "int32"), (900, 10**7, "float64")],
)
def test_the_warmup_stops_a_little_above_what_is_needed(usual, most, dtype):
    agent = after_the_warmup(Shop(usual, most, dtype))
    orders, dials = agent.memory.get(agent.memory.ids())["action"].T
    assert 1.5 * usual < agent.actions.top[0] < 8 * usual
    assert orders.max() < 20 * usual
    assert dials.max() > 0.9


def test_a_minimum_order_is_kept_to():
    agent = after_the_warmup(Shop(least=5))
    assert 30 < agent.actions.top[0] < 160


def test_amounts_of_unlike_sizes_get_limits_of_their_own():
    dear, cheap = after_the_warmup(Grocer(), warmup_steps=2500).actions.top
    assert 30 < dear < 160
    assert 500 < cheap < 8000


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Shop(usual=1800), {}),
        (Lottery(), {}),
        (Closed(), {}),
        (Shop(usual=2, most=100), {}),
        (Shop(least=1000), {}),
        (Shop(), {"narrow_amounts": False}),
        (Shop(), {"warmup_steps": 300}),
    ],
    ids=["all is needed", "a far prize", "noise", "narrow", "a high minimum", "off", "no time"],
)
def test_the_whole_range_is_kept(env, settings):
    agent = after_the_warmup(env, **settings)
    orders = agent.memory.get(agent.memory.ids())["action"][:, 0]
    assert agent.actions.top[0] == env.action_space.high[0]
    assert orders.max() > 0.7 * env.action_space.high[0]


@pytest.mark.parametrize(("share", "limit"), [(1, 2), (0.5, 1), (0, 2)])
def test_a_limit_doubles_when_pressed_on_and_when_nothing_is_ordered(share, limit):
    agent = after_the_warmup(Shop())
    first = agent.actions.top[0]
    for _ in range(4000):
        agent.observe([20.0], [share * first, 0], 0.0, [20.0], False, True)
        agent.ranging.learn(agent.memory.graph, agent.steps)
    assert agent.actions.top[0] == pytest.approx(limit * first)


def test_data_keeps_the_whole_range():
    data = after_the_warmup(Shop(), narrow_amounts=False, warmup_steps=50).memory
    run = ecmem.train(SHOP, steps=1000, data=data, **QUIET)
    assert run.agent.actions.top[0] == 3000


DEMANDS = np.linspace(10, 30, 9)[:, None]


def misses(run):
    return np.abs(run.predict(DEMANDS)[0][:, :1] - DEMANDS).mean()


@pytest.mark.slow
@pytest.mark.parametrize("agent", ["em-td3", "em-sac"])
def test_an_agent_learns_small_orders_that_it_misses_on_the_whole_range(agent):
    settings = QUIET | {"gamma": 0.5, "policy_average": 500}
    assert misses(ecmem.train(SHOP, agent, 4000, **settings)) < 2
    assert misses(ecmem.train(SHOP, agent, 4000, narrow_amounts=False, **settings)) > 5


@pytest.mark.slow
@pytest.mark.parametrize("history", [False, 1])
def test_a_narrowed_run_resumes_opens_and_exports_as_it_acts(tmp_path, history):
    settings = QUIET | {"history": history}
    whole = ecmem.train(SHOP, steps=1300, **settings)
    ecmem.train(SHOP, steps=250, out=tmp_path / "run", **settings)  # in the midst of the trial
    resumed = ecmem.resume(tmp_path / "run", steps=1300, progress=False)
    actions = [run.memory.get(run.memory.ids())["action"] for run in (whole, resumed)]
    np.testing.assert_array_equal(*actions)
    assert "Wide amounts now go up to" in (tmp_path / "run/log.txt").read_text()

    opened = ecmem.load_run(tmp_path / "run")
    expected = whole.predict(DEMANDS)[0]
    assert expected[:, 0].max() < 160
    np.testing.assert_allclose(opened.predict(DEMANDS)[0], expected, rtol=1e-5)
    for exported in exported_actions(opened, DEMANDS):
        np.testing.assert_allclose(exported, whole.policy(DEMANDS), rtol=1e-3, atol=1e-4)
    if history:
        state = whole.agent.policy.initial_state(len(DEMANDS))
        informed, _ = standalone.act(dict(np.load("policy.npz")), DEMANDS, state=state)
        np.testing.assert_allclose(informed, expected, rtol=1e-3, atol=1e-4)

    warm = ecmem.train(SHOP, steps=1, init=tmp_path / "run", **settings)
    np.testing.assert_array_equal(warm.agent.actions.top, whole.agent.actions.top)
    fork = {"out": tmp_path / "fork", "narrow_amounts": False}
    lifted = ecmem.resume(tmp_path / "run", steps=1301, progress=False, **fork)
    assert lifted.agent.actions.top[0] == 3000


@pytest.mark.slow
def test_an_amount_beside_a_choice_is_learnt_and_exported(tmp_path):
    settings = QUIET | {"gamma": 0.5, "policy_average": 500}
    run = ecmem.train(Wholesaler, steps=4000, out=tmp_path / "run", **settings)
    actions = run.policy(DEMANDS)
    assert actions["supplier"].all()
    assert np.abs(actions["order"] - DEMANDS).mean() < 4

    ecmem.load_run(tmp_path / "run").export("policy.npz")
    arrays = dict(np.load("policy.npz"))
    np.testing.assert_allclose(standalone.act(arrays, DEMANDS)["order"], actions["order"])
    for mask in np.ones((9, 1)), np.ones((9, 3)), {"supplier": np.ones((9, 2)), "order": None}:
        with pytest.raises(ValueError, match="a flag for each of 2 options"):
            standalone.act(arrays, DEMANDS, mask)


@pytest.mark.slow
def test_workers_keep_to_the_learner_s_limit():
    run = ecmem.train(SHOP, steps=2000, workers=1, **QUIET)
    orders = run.memory.get(run.memory.ids())["action"][-300:, 0]
    assert 10 < orders.max() <= run.agent.actions.top[0] < 600
