"""DQN and the parts of Rainbow, against their formulas."""

import numpy as np
import pytest
from gymnasium import spaces

import ecmem
from tests.probes import AS_IN_THE_PAPERS, TINY
from tests.twins import ACTIONS, OBSERVATIONS

OBS = np.random.default_rng(0).normal(size=(32, 1)).astype(np.float32)
PLAIN = {"dueling": False, "policy_average": 0}


def agent_for(name="dqn", **settings):
    agent = ecmem.make_agent(
        name,
        OBSERVATIONS,
        spaces.Discrete(3, start=-1),
        **TINY | PLAIN | AS_IN_THE_PAPERS | settings,
    )
    for variable in agent.algorithm.policy.variables:  # so that the two networks disagree
        variable.assign_add(agent.rng.normal(0, 0.3, variable.shape).astype(np.float32))
    agent.load_state_dict(agent.state_dict())
    return agent


def q(agent, network):
    return agent.algorithm.expected(agent.algorithm.outputs(network, OBS)).numpy()


@pytest.mark.parametrize("dueling", [False, True])
@pytest.mark.parametrize("categorical", [False, True])
def test_acting_takes_the_networks_best_action(dueling, categorical):
    agent = agent_for(dueling=dueling, categorical=categorical, noisy=True)
    best = q(agent, agent.algorithm.policy).argmax(axis=1) - 1
    assert [agent.act(obs, deterministic=True) for obs in OBS] == best.tolist()


@pytest.mark.parametrize("double", [False, True])
def test_double_lets_the_online_network_choose(double):
    agent = agent_for(double=double)
    online = q(agent, agent.algorithm.policy)
    target = q(agent, agent.algorithm.target_network)
    assert (online.argmax(axis=1) != target.argmax(axis=1)).any()
    chosen = (online if double else target).argmax(axis=1)
    values, distance, _ = agent.bootstrap.critic(OBS, np.zeros(32, int))
    np.testing.assert_allclose(values[:, 0], target[range(32), chosen], atol=1e-5)
    np.testing.assert_array_equal(distance, chosen != 1)


def test_dueling_values_average_to_the_states_value():
    agent = agent_for(dueling=True)
    state_values = agent.algorithm.policy(OBS)[:, 3]
    np.testing.assert_allclose(
        q(agent, agent.algorithm.policy).mean(axis=1), state_values, atol=1e-5
    )


def test_the_categorical_target_is_the_papers_projection():
    agent = agent_for(categorical=True, atoms=7, value_min=-3, value_max=3, double=False)
    logits = agent.algorithm.outputs(agent.algorithm.target_network, OBS).numpy()
    chances = np.exp(logits) / np.exp(logits).sum(axis=2, keepdims=True)
    chances = chances[range(32), (chances @ np.arange(-3, 4)).argmax(axis=1)]
    rewards = np.linspace(-4, 4, 32)
    discounts = np.tile([0.9, 0], 16)
    expected = np.zeros((32, 8))
    for row, atom in np.ndindex(32, 7):
        place = np.clip(rewards[row] + discounts[row] * (atom - 3), -3, 3) + 3
        expected[row, int(place) : int(place) + 2] += (
            chances[row, atom] * np.r_[1 - place % 1, place % 1]
        )
    targets = rewards + discounts * agent.bootstrap.critic(OBS, None)[0][:, 0]
    batch = {
        "next_obs": OBS,
        "target": np.float32(targets[:, None]),
        "discount": np.float32(discounts),
    }
    np.testing.assert_allclose(
        agent.algorithm.target_distribution(batch), expected[:, :7], atol=1e-5
    )


def test_advantage_learning_takes_a_share_of_the_gap_off_the_target():
    agent = agent_for(action_gap=0.7)
    action = np.int32(np.arange(32) % 3)
    online = q(agent, agent.algorithm.policy)
    target = q(agent, agent.algorithm.target_network)
    wanted = 2 - 0.7 * (target.max(axis=1) - target[range(32), action])
    batch = {"obs": OBS, "action": action, "target": np.full((32, 1), 2, "f"), "weight": 1.0}
    errors = agent.algorithm.critic_loss(batch)[1]
    np.testing.assert_allclose(errors, np.abs(online[range(32), action] - wanted), atol=1e-5)


def test_a_step_whose_target_is_the_fitted_one_has_no_error():
    algorithm = agent_for(action_gap=0.7).algorithm
    action = np.int32(np.arange(32) % 2)
    mask = np.tile([True, True, False], (32, 1))
    target = algorithm.fitted_targets(OBS, action, mask)["target"][:, None]
    batch = {"obs": OBS, "action": action, "action_mask": mask, "target": target, "weight": 1.0}
    np.testing.assert_allclose(algorithm.critic_loss(batch)[1], 0, atol=1e-5)


@pytest.mark.parametrize("mask", [None, [True, True, False]])
def test_a_poor_action_s_expected_return_is_not_widened_by_the_action_gap(mask):
    agent = ecmem.make_agent("dqn", OBSERVATIONS, spaces.Discrete(3), warmup_steps=0)
    for step in range(3000):
        action = step % (2 if mask else 3)
        obs = OBS[step % 31]
        agent.observe(obs, action, -1 - action, obs, True, False, mask=mask, next_mask=mask)
        agent.update()
    steps = agent.memory.get(agent.memory.ids())
    np.testing.assert_allclose(agent.expected_returns(steps), steps["reward"], atol=0.2)
    assert agent.values(steps).min() < steps["reward"].min() - 1


def test_the_greedy_policy_is_an_average_of_the_weights_and_traces_end_at_exploration():
    rule = {"target_rule": "blend", "blend": 1, "watkins_floor": 0}
    agent = agent_for("em-dqn", policy_average=80, warmup_steps=0, **rule)
    agent.memory.add_episode(OBS, np.arange(31) % 3 - 1, np.ones(31), True)
    greedy = q(agent, agent.algorithm.policy).argmax(axis=1)[1:31] == np.arange(1, 31) % 3
    np.testing.assert_array_equal(agent.reach()[:-1] > 1.5, greedy)
    agent.steps = 1000
    agent.updates = 490
    before = agent.greedy_network.packed()
    agent.update()
    expected = 0.75 * before + 0.25 * agent.algorithm.policy.packed()
    np.testing.assert_allclose(agent.greedy_network.packed(), expected, atol=1e-6)


def test_a_random_action_that_ends_an_episode_badly_is_not_carried_back():
    agent = agent_for("em-dqn")
    values = q(agent, agent.algorithm.policy)
    for last in values[1].argmax(), values[1].argmin():
        agent.memory.add_episode(OBS[:3], [0, last - 1], [0.0, -100.0], True)
    agent.sweep()
    before_a_choice, _, before_a_slip, _ = agent.memory.get(agent.memory.ids())["target"]
    assert before_a_choice < -60
    assert before_a_slip == pytest.approx(agent.one_step_targets()[2])


def test_a_random_action_fades_a_trace_by_a_fifth():
    agent = agent_for("em-dqn")
    trace = agent.bootstrap.value_fn(OBS, np.zeros(32, int)).trace
    greedy = q(agent, agent.algorithm.policy).argmax(axis=1) == 1
    assert 0 < greedy.sum() < 32
    np.testing.assert_array_equal(trace, np.where(greedy, 1, 0.8))


def test_exploration_falls_from_certain_to_epsilon():
    agent = agent_for(epsilon=0.2, epsilon_steps=100)
    chances = []
    for agent.steps in (0, 100, 150, 200, 10**6):
        chances.append(agent.exploration.epsilon(agent.steps))
    assert chances == pytest.approx([1, 1, 0.6, 0.2, 0.2])


def test_discrete_actions_get_em_dqn_which_solves_a_lake_by_its_graph():
    settings = TINY | {"merge": "exact", "warmup_steps": 1500, "eval_max_steps": 20}
    lake = {"env_kwargs": {"is_slippery": False}, "gamma": 0.9, "eval_episodes": 1}
    run = ecmem.train("FrozenLake-v1", steps=2500, progress=False, **lake, **settings)
    assert (run.config["agent"], run.memory.merge) == ("em-dqn", "exact")
    assert (run.progress[-1]["eval_return"], run.progress[-1]["eval_length"]) == (1, 6)


@pytest.mark.parametrize(
    ("actions", "settings", "message"),
    [
        (ACTIONS, {}, "use em-td3"),
        (spaces.Discrete(2), {"target_rule": "twin"}, "two critics"),
        (spaces.Discrete(2), {"value_min": 200}, "below value_max"),
        (spaces.Discrete(2), {"merge": "exact", "gamma": 1}, "gamma below 1"),
        (spaces.Discrete(2), {"merge": "exact", "trace_width": 1}, "single trajectories"),
    ],
)
def test_what_it_cannot_do_is_refused_at_once(actions, settings, message):
    with pytest.raises(ecmem.InputError, match=message):
        ecmem.make_agent("em-dqn", OBSERVATIONS, actions, **settings)


def test_a_never_allowed_action_is_held_below_the_taken_one_and_follows_no_untried_one_down():
    """Following the worst allowed action made both sink for ever, and Taxi's policy with them."""
    algorithm = agent_for().algorithm
    # In each row, the first action was taken, the second is allowed, and the third never is.
    values = np.float32([[-10, -10, -10], [-10, -500, -10], [-10, -500, -12], [10, -500, 10]])
    batch = {
        "action": np.zeros(4, np.int32),
        "action_mask": np.tile([True, True, False], (4, 1)),
        "never": np.tile([False, False, True], (4, 1)),
    }
    losses = algorithm.forbidden_action_losses(values[..., None], batch)
    np.testing.assert_allclose(losses, [1.01**2, 1.01**2, 0, 1.01**2], rtol=1e-5)


@pytest.mark.slow
def test_no_value_sinks_far_below_all_possible_returns_on_taxi():
    """Within its mask no return is below -100. The rest is room for the gaps and the margins."""
    plain = {"history": False, "redistribute": False, "eval_episodes": 0, "progress": False}
    run = ecmem.train("Taxi-v4", steps=4000, seed=512, **plain)
    states, actions = np.divmod(np.arange(500 * 6), 6)
    assert run.agent.values({"obs": states, "action": actions}).min() > -200


@pytest.mark.thorough
def test_taxi_stays_solved_when_the_noise_guard_comes_on():
    """It does so at the first success, while most stored actions are random. A collapse is -200."""

    class ForceTheGuard:
        def on_start(self, run):
            run.agent.value_bound.overestimated = True

    plain = {"history": False, "redistribute": False, "eval_every": 2500, "eval_episodes": 20}
    run = ecmem.train("Taxi-v4", steps=40_000, stop_return=0, out="run", progress=False, **plain)
    assert run.progress[-1]["eval_return"] >= 0
    steps = run.agent.steps + 10_000
    guarded = ecmem.resume(
        "run", steps, out="fork", stop_return=None, callbacks=ForceTheGuard, progress=False
    )
    rows = guarded.progress[-4:]
    assert [row["noise_guard"] for row in rows] == [1] * 4
    assert min(row["eval_return"] for row in rows) > -20


@pytest.mark.parametrize("masks", ["none", "by state", "by row"])
def test_states_that_repeat_are_valued_as_each_would_be_alone(masks):
    both = spaces.Discrete(7, start=3), spaces.Discrete(3)
    agent = ecmem.make_agent("dqn", *both, **TINY, **AS_IN_THE_PAPERS)
    rng = np.random.default_rng(0)
    states = rng.integers(3, 10, 150)
    forbidden = states % 3 if masks == "by state" else rng.integers(3, size=150)
    mask = None if masks == "none" else np.arange(3) != forbidden[:, None]
    agent.encoder.include(states)

    algorithm = agent.algorithm
    features = np.concatenate([agent.encoder(state[None]) for state in states])
    np.testing.assert_array_equal(agent.encoder(states), features)
    expected = algorithm.masked_values(features, None, mask)["values"]
    found = agent.bootstrap.critic(states, None, mask).values
    np.testing.assert_allclose(found, expected, atol=1e-5)
