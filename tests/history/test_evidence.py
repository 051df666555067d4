"""Which past random steps show to matter."""

import gymnasium
import numpy as np
import pytest

import ecmem
from ecmem.history.evidence import choose_past
from ecmem.history.past import NOTHING, Lookup, Past, Total
from experiments.credit.tasks import Budget, Quota, SendAndDose
from experiments.history import tasks
from tests.agents.test_every_agent import quick
from tests.probes import STEER


class PaidInOneSum(gymnasium.Wrapper):
    """The past predicts the payment exactly, and changes nothing that an action earns."""

    def reset(self, **options):
        self.owed = 0.0
        return self.env.reset(**options)

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        self.owed += reward
        paid = self.owed if terminated or truncated else 0.0
        return obs, paid, terminated, truncated, info


class Tally(tasks.FixedLength):
    """A colour is dealt and another is asked for. Only the exact count of that one so far pays."""

    length = 24
    observation_space = gymnasium.spaces.MultiDiscrete([2, 2])
    action_space = gymnasium.spaces.Discrete(20)

    def begin(self):
        self.counts = [0, 0]

    def observe(self):
        dealt, self.asked = self.np_random.integers(2, size=2)
        self.counts[dealt] += 1
        return dealt, self.asked

    def earn(self, action):
        return action == self.counts[self.asked]


class Tolerance(tasks.FixedLength):
    """A dose does the less, the more has been taken of late."""

    length = 100
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def begin(self):
        self.built_up = 0.0

    def observe(self):
        return [0.0]

    def earn(self, action):
        earned = -action[0] * self.built_up
        self.built_up = 0.92 * self.built_up + action[0]
        return earned


class Pupil(tasks.FixedLength):
    """Only the first observation shows which lesson suits. The end pays for each one that did."""

    length = 8
    observation_space = gymnasium.spaces.Box(0, 1, (4,))
    action_space = gymnasium.spaces.Discrete(3)

    def begin(self):
        self.suited = self.np_random.integers(3)
        self.owed = 0

    def observe(self):
        cue = np.eye(3)[self.suited] if self.time == 0 else np.zeros(3)
        return [*cue, self.time / self.length]

    def earn(self, action):
        self.owed += action == self.suited
        return self.owed if self.time == self.length - 1 else 0


class Wear(tasks.FixedLength):
    """A machine earns the less, the longer since its service. The service's price dwarfs that."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def begin(self):
        self.wear = 0

    def observe(self):
        return [0.0]

    def earn(self, action):
        earned = -0.5 if action else 1 - 0.15 * self.wear
        self.wear = 0 if action else self.wear + 1
        return earned


def random_steps(env, steps=2500):
    memory = ecmem.EpisodicMemory(steps, env.observation_space, env.action_space, seed=0)
    env.action_space.seed(0)
    obs, _ = env.reset(seed=0)
    for _ in range(steps):
        action = env.action_space.sample()
        next_obs, reward, terminated, truncated, _ = env.step(action)
        memory.add(obs, action, reward, next_obs, terminated, truncated)
        obs = env.reset()[0] if terminated or truncated else next_obs
    return memory


@pytest.mark.parametrize(
    ("make", "past"),
    [
        (tasks.LateAction, Past(action_window=3)),
        (tasks.HiddenPipeline, Past(action_window=3, amounts=True)),
        (tasks.BlindCartPole, Past(obs_window=1, action_window=1)),
        (lambda: tasks.TMaze(40), Past(first=True)),
        (Tolerance, Past(action_fading=True)),
    ],
)
def test_it_finds_the_nearest_past_that_shows_what_is_hidden(make, past):
    graph = random_steps(make()).graph
    generator = graph.rng.bit_generator.state
    assert choose_past(graph, NOTHING).past == past
    assert graph.rng.bit_generator.state == generator


@pytest.mark.parametrize(
    "make",
    [
        lambda: gymnasium.make("CartPole-v1"),
        lambda: gymnasium.make("FrozenLake-v1"),
        lambda: gymnasium.make("Hopper-v5"),
        lambda: gymnasium.make("Reacher-v5"),
        lambda: PaidInOneSum(gymnasium.make("Pendulum-v1", max_episode_steps=20)),
        Budget,
        Quota,
        SendAndDose,
    ],
)
def test_nothing_is_remembered_where_the_observation_is_enough(make):
    assert choose_past(random_steps(make()).graph, NOTHING).past == NOTHING


def test_a_count_that_the_observation_asks_for_is_looked_up():
    past, gains = choose_past(random_steps(Tally()).graph, NOTHING)
    assert past == Past(lookup=Lookup(counted=0, key=2, values=2, levels=past.lookup.levels))
    assert 16 <= past.lookup.levels <= 25
    (chosen,) = [each for each in gains if each.chosen]
    assert chosen.rival == "how often obs[0] has had the value that obs[1] has now"
    assert chosen.gain == max(each.gain for each in gains)


@pytest.mark.parametrize("with_credit", [False, True])
def test_a_hidden_total_that_bends_the_payment_is_found(with_credit):
    quota = random_steps(tasks.HiddenQuota(), 4000)
    budget = random_steps(tasks.HiddenBudget(), 4000)
    if with_credit:
        quota.redistribute()
        budget.redistribute()
    days_worked_or_not = Past(totals=(Total(0),)), Past(totals=(Total(1),))
    assert choose_past(quota.graph, NOTHING).past in days_worked_or_not
    spent = Past(totals=(Total(action=1, obs=2),))
    assert choose_past(budget.graph, NOTHING).past == spent
    assert choose_past(budget.graph, spent).past == spent


@pytest.mark.parametrize("with_credit", [False, True])
def test_a_cue_is_found_though_only_the_sum_of_what_it_earns_is_paid(with_credit):
    memory = random_steps(Pupil())
    if with_credit:
        memory.redistribute()
    past = choose_past(memory.graph, NOTHING).past
    assert past == Past(first=True, action_sums=True)
    assert choose_past(memory.graph, past).past == past


def test_an_action_s_own_price_does_not_hide_what_the_past_changes():
    assert choose_past(random_steps(Wear(), 4000).graph, NOTHING).past.action_window >= 2


@pytest.mark.slow
def test_the_default_learns_to_act_on_a_cue_that_is_paid_for_late():
    run = ecmem.train(Pupil, steps=8000, eval_episodes=0, progress=False)
    assert run.evaluate(50).mean() > 7  # of 8. Without the cue, 3.3 is the most.


def test_credit_that_blurs_the_rewards_hides_no_past():
    memory = random_steps(Tolerance())
    memory.redistribute("even")
    assert choose_past(memory.graph, NOTHING).past == Past(action_fading=True)


@pytest.mark.slow
def test_a_delay_that_credit_has_undone_calls_for_no_past():
    settings = quick("em-dqn") | {"memory_size": 500, "history": False}
    graph = ecmem.train(STEER, "em-dqn", 2000, **settings).memory.graph
    assert graph.credit.finding.explained > 0.98
    assert choose_past(graph, NOTHING).past == NOTHING
    graph.forget_credit()
    assert choose_past(graph, NOTHING).past != NOTHING


class InParts(gymnasium.ActionWrapper):
    """The task's own action is one part of a `Dict`, beside an idle one."""

    def __init__(self, env):
        super().__init__(env)
        idle = gymnasium.spaces.Box(-1, 1, (1,))
        self.action_space = gymnasium.spaces.Dict({"idle": idle, "take": env.action_space})

    def action(self, action):
        return action["take"]


def test_a_total_of_one_part_of_an_action_is_found_and_named():
    _, gains = choose_past(random_steps(InParts(tasks.HiddenBudget()), 4000).graph, NOTHING)
    chosen = [each.rival for each in gains if each.chosen]
    assert chosen == ["the running total of obs[2] times action/take=1"]


SPACES = [
    gymnasium.spaces.Discrete(1),
    gymnasium.spaces.Discrete(4, start=-1),
    gymnasium.spaces.MultiDiscrete([3, 3, 2]),
    gymnasium.spaces.MultiBinary(2),
    gymnasium.spaces.Box(0, 9, (2,), np.int64),
    gymnasium.spaces.Tuple([gymnasium.spaces.Discrete(2), gymnasium.spaces.Box(-1, 1, ())]),
]


@pytest.mark.parametrize("seed", range(12))
def test_noise_in_any_spaces_shows_nothing(seed):
    rng = np.random.default_rng(seed)
    obs_space = SPACES[seed % 6]
    action_space = gymnasium.spaces.Discrete(210) if seed == 7 else SPACES[rng.integers(6)]
    obs_space.seed(seed)
    action_space.seed(seed + 1)
    mean_payment = rng.choice([0.0, 1e9])
    memory = ecmem.EpisodicMemory(600, obs_space, action_space)
    obs = obs_space.sample()
    for _ in range(700):
        next_obs = obs_space.sample()
        ends = rng.random() < 0.2
        reward = rng.normal(mean_payment) if ends else 0.0
        memory.add(obs, action_space.sample(), reward, next_obs, ends, False)
        obs = obs_space.sample() if ends else next_obs
    past, gains = choose_past(memory.graph, NOTHING)
    assert past == NOTHING
    assert np.isfinite([each.gain for each in gains]).all()


@pytest.mark.parametrize("terminated", [True, False])
def test_steps_that_are_all_alike_show_nothing(terminated):
    space = gymnasium.spaces.Discrete(1)
    memory = ecmem.EpisodicMemory(500, space, space)
    for _ in range(500):
        memory.add(0, 0, 1.0, 0, terminated, False)
    with np.errstate(all="raise"):
        assert choose_past(memory.graph, NOTHING).past == NOTHING
