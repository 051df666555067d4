"""A run, as its user holds it."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Discrete, Space
from numpy import ndarray
from numpy.typing import ArrayLike

from ecmem.agents.offline.regrets import Regrets
from ecmem.core.errors import DataWarning, InputError, InputWarning, warn, whole_number
from ecmem.core.fields import as_numbers
from ecmem.core.files import PathLike, as_path
from ecmem.core.masks import MASK, allowed, masks_shown_in
from ecmem.core.settings import UNSAVED
from ecmem.core.spaces import as_gymnasium, build, describe
from ecmem.envs import preprocessing
from ecmem.envs.making import EnvRecipe
from ecmem.envs.registry import usual_settings
from ecmem.envs.sources import Episode, Source, Transition, source_of
from ecmem.envs.state import State, held_at, observation_moments
from ecmem.export.writing import export
from ecmem.formats.source import NORMALISED
from ecmem.history.explanation import RunExplanation
from ecmem.learning.agent import Agent
from ecmem.learning.history import gains_of
from ecmem.logs.costs import with_costs
from ecmem.logs.decisions import decide
from ecmem.logs.estimates import Estimate, Estimator, share_in_common
from ecmem.logs.methods.episodes import MIN_EPISODES
from ecmem.logs.stored import paid_episodes
from ecmem.logs.wording import basis_in_words, explain
from ecmem.memory.copying import in_spaces_of
from ecmem.memory.episodic import EpisodicMemory
from ecmem.memory.loading import load_memory
from ecmem.memory.redistribution.explanation import Explanation, of_a_run
from ecmem.policy.base import Observations, Policy
from ecmem.policy.calls import Request
from ecmem.policy.sequential import SequentialHead
from ecmem.runs.agent_on_demand import AgentOnDemand
from ecmem.runs.config import Config, RunConfig
from ecmem.runs.evaluator import carried_over, evaluate, needs_critic, remarks_on, step_limit
from ecmem.runs.folder import RunFolder
from ecmem.runs.logger import amend
from ecmem.runs.player import Player
from ecmem.runs.progress import COLUMNS, Row, column_named
from ecmem.runs.recorder import record
from ecmem.runs.snapshots import Snapshots
from ecmem.runs.video import film, off_screen, require_filmable
from ecmem.tables.cases import Cases, read_cases
from ecmem.tables.schema import Schema
from ecmem.tables.texts import key_of

if TYPE_CHECKING:
    from pandas import DataFrame

_SUSPECT_STARTS = 50  # calls of `predict` in a row that are given no state
_OUR_COLUMNS = (*COLUMNS, "run", "data_return", "target", "loss", "critic_loss", "policy_loss")
_OUR_PREFIXES = (
    "eval_return",
    *("eval_length", "eval_low", "eval_high"),
    "eval_info_",
    "train_return",
    "train_length",
    "credit_",
)
_STEPS_TO_CHECK = 100  # for whether observations show the action masks
_SAVED = ("statistics", "preprocessing", "progress", "episodes", "compared_from", "data_return")


class Run:
    """What `train`, `resume` and `load_run` return.

    Attributes:
        folder: the run folder, or None.
        progress: the rows of progress.csv, as dicts.
        episodes: the training episodes that have ended.
        last_step: the newest step's `obs`, `action`, `reward`, `next_obs` and end flags.
    """

    def __init__(
        self,
        config: Config,
        spaces: tuple[Space[Any], Space[Any]],
        env: Any,
        folder: Path | None,
        only_to_act: bool = False,
    ) -> None:
        self.resolved = config
        self.options = config.run
        self.env_source = env
        self.folder = folder
        self._agents = AgentOnDemand(config, spaces, only_to_act)
        self._schema: Schema | None = None
        self.progress: list[Row] = []
        self.episodes = 0
        self.compared_from = 0  # the first row that is of today's task
        self.statistics: State = {}
        self.preprocessing: dict[str, Any] | None = None  # what the wrappers do, for `export`
        self.refusal: InputError | None = None  # to make an environment that is not trusted
        self.data_return: float | None = None
        self.held_out: EpisodicMemory | None = None  # of the data, where there is no environment
        self._estimator: Estimator | None = None  # of those episodes
        self.eval_source: Any = None  # an `eval_env` that has no name
        self.last_step: Transition | None = None
        self.logged: Row = {}  # since the last row
        self.logged_names: list[str] = []
        self.snapshots = Snapshots(RunFolder(folder).snapshots if folder else None)
        self._has_checked_masks = False
        self._starts_in_a_row = 0
        self.loop: Any = None  # while it trains
        self._has_told_of_predict = False

    def keep_in(self, folder: Path) -> None:
        """Private: let that be the run's folder from now on."""
        self.folder = folder
        self.snapshots = Snapshots(RunFolder(folder).snapshots)

    @property
    def agent(self) -> Agent:
        """The agent, with its `steps` and `updates`. An opened run builds it at the first use."""
        return self._agents.whole()

    @property
    def acting_agent(self) -> Agent:
        """Private: the agent, or until that is needed a copy that acts with no TensorFlow."""
        return self._agents.acting

    @property
    def memory(self) -> EpisodicMemory:
        """The agent's memory."""
        return self.acting_agent.memory

    @property
    def schema(self) -> Schema | None:
        """How the run's log was read, or None if it had none.

        It has the actions' `labels`, the `input_names`, and `encode(rows)` for their vectors.
        """
        if self._schema is None:
            self._schema = Schema.of(self.memory)
        return self._schema

    @property
    def config(self) -> dict[str, Any]:
        """Every setting, as in config.json."""
        return self.resolved.as_saved()

    def policy(self, obs: Any, deterministic: bool = True, mask: ArrayLike | None = None) -> Any:
        """An action for `env.step`; or for a batch of observations, an array with one a row.

        A greedy action depends on no earlier call. Any thread may call it. Where the run uses
        history, `predict` earns more. If a log shows no policy without history that matches its own
        return, this draws each action at random as the log did, and `train` says so.

        Args:
            obs: one observation, or a batch. With `wrappers` or `frame_stack`, it is the wrapped
                environment's. A run that learnt from a log also takes a row, as a dict or a Series,
                or a frame of rows, by the log's own names and categories. It then obeys any of the
                log's mask columns among them, and answers with the log's own labels.
            deterministic: whether to take the greedy action, or to explore as in training.
            mask: the allowed actions: one mask, or one for each row. For actions of several parts,
                a tuple has each part's own.
        """
        if self.acting_agent.observation_space.shape == () and np.shape(obs) == (1,):
            obs = np.reshape(obs, ())  # one observation of a `Discrete` space, and no batch
        action, _ = self._act(obs, mask, deterministic, self._no_state)
        return action

    def _no_state(self, request: Request, policy: Policy) -> None:
        """The state that `policy` acts on. It says once that there is a better way, if there is."""
        if not self._has_told_of_predict and policy.initial_state(1) is not None:
            self._has_told_of_predict = True
            logging.getLogger("ecmem").warning(
                "this run uses each episode's history, and run.policy acts without it; "
                "action, state = run.predict(obs, state) earns more"
            )

    def predict(
        self,
        obs: Any,
        state: ndarray | None = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = True,
        mask: ArrayLike | None = None,
    ) -> tuple[Any, ndarray | None]:
        """The action or actions, and the state for the next call, as in Stable-Baselines3.

        Args:
            obs: one observation or a batch, as for `policy`.
            state: what the last call returned. None starts an episode. A policy that remembers
                nothing returns None.
            episode_start: for each row of a batch, whether its episode begins with this call.
            deterministic: whether to take the greedy action, or to explore as in training.
            mask: the allowed actions: one mask, or one for each row. For actions of several parts,
                a tuple has each part's own.
        """

        def state_for(request: Request, policy: Policy) -> ndarray | None:
            return request.state_for(policy, state, episode_start)

        action, next_state = self._act(obs, mask, deterministic, state_for)
        self._note_a_dropped_state(state is None and next_state is not None)
        return action, next_state

    def _note_a_dropped_state(self, is_a_start: bool) -> None:
        """Warn a program whose every call of `predict` begins an episode."""
        self._starts_in_a_row = self._starts_in_a_row + 1 if is_a_start else 0
        if self._starts_in_a_row == _SUSPECT_STARTS:
            warn(
                f"predict has begun {_SUSPECT_STARTS} episodes in a row, and this run uses each "
                "one's history; pass the state back: action, state = run.predict(obs, state)",
                InputWarning,
            )

    def _act(
        self,
        obs: Any,
        mask: ArrayLike | None,
        deterministic: bool,
        state_for: Callable[[Request, Policy], ndarray | None],
    ) -> tuple[Any, ndarray | None]:
        schema = self.schema
        by_name = schema is not None and schema.is_rows(obs)
        if schema:
            obs, mask = schema.as_request(obs, mask)
        agent = self.acting_agent if deterministic else self._agents.exploring()
        policy = agent.acting_policy()
        request = Request(obs, mask, agent.observation_space, agent.action_space)
        if mask is None and request.rows and not schema:
            if request.mask is None:
                request.mask = self._masks_in(request.obs)
            self._warn_if_masks_are_needed()
        rng = None if deterministic else agent.rng
        action, state = request.answer(policy, state_for(request, policy), rng)
        if schema and schema.actions and by_name:
            action = schema.actions.decode(action)
        return action, state

    def _masks_in(self, obs: Observations) -> ndarray | None:
        """The masks [N, M] that N observations show: in a `Dict`, or in one that was flattened."""
        columns = (self.preprocessing or {}).get("mask_columns")
        if columns and isinstance(obs, ndarray):
            obs = {MASK: obs.reshape(len(obs), -1)[:, columns]}
        return masks_shown_in(obs, self.acting_agent.action_space)

    def _warn_if_masks_are_needed(self) -> None:
        """Warn once, if the newest stored observations do not show all that their masks forbid."""
        memory = self.memory
        if self._has_checked_masks or MASK not in memory.columns or not len(memory):
            return
        self._has_checked_masks = True
        design = self.resolved.agent.design_policy(memory.action_space)
        chooses_in_turn = design is not None and isinstance(design.head, SequentialHead)
        if isinstance(memory.observation_space, Discrete) and not chooses_in_turn:
            return  # it learns each state's mask
        steps = memory.get(memory.ids()[-_STEPS_TO_CHECK:])
        forbidden = ~allowed(steps[MASK])
        shown = self._masks_in(steps["obs"])
        unshown = forbidden if shown is None else forbidden & shown
        if unshown.any():
            warn(
                "this run learnt under action masks that cannot be read from its observations, so "
                "it may take a forbidden action; pass the allowed ones as mask=",
                InputWarning,
            )

    def decide(
        self, data: "PathLike | DataFrame", explore: float = 0.0, seed: int | None = None
    ) -> "DataFrame":
        """The rows of a table that await an action, with `action` and `action_prob` added.

        A row awaits one if that cell is empty, or the column is absent. An episode's other rows
        are its history. With its outcomes filled in, the result is a log to learn from.

        Args:
            data: a frame or a file, with the columns of the run's log.
            explore: the chance of a random action, among those that the log supports there. For
                amounts it is the deviation of Gaussian noise, as a share of their range.
            seed: of the draws; by default the run's. They also depend on the table's contents.
        """
        return self.decide_cases(self.cases_in(data), explore, seed)

    def cases_in(self, data: "PathLike | DataFrame") -> Cases:
        if self.schema is None:
            raise InputError("decide needs a run that learnt from a table; use run.predict")
        return read_cases(data, self.schema)

    def decide_cases(self, cases: Cases, explore: float, seed: int | None) -> "DataFrame":
        assert self.schema
        seed = self.options.seed if seed is None else whole_number("seed", seed, 0)
        policy = self.acting_agent.acting_policy()
        return decide(policy, self.memory, self.schema, cases, explore, seed)

    def estimate(self, data: Any = None, *, history: bool = True, **options: Any) -> Estimate:
        """The policy's mean episode return and its gain over a log, with 95% intervals.

        Args:
            data: a memory, a file or a frame that it did not learn from. By default the estimate
                is from the run's own data, in a way that does not flatter the policy.
            history: whether it is of the policy that `predict` and `decide` follow, or of the one
                that `policy` does. They differ only where the run uses history.
            options: those of `load_memory`, if a log is not to be read as the run's was.
        """
        if data is None:
            found = self.own_estimate(history)
        else:
            later = self._as_own(load_memory(data, schema=self.schema, **options))
            found = Estimator.of(later).of_policy(self.acting_agent.acting_policy(), history)
            share = share_in_common(later, self.memory) if len(self.memory) else 0.0
            if share > 0.05:
                found = found.with_doubt(
                    f"the policy learnt from {share:.0%} of these episodes, which flatters it"
                )
        for doubt in found.doubts:
            warn(doubt, DataWarning)
        return found

    def can_estimate(self) -> bool:
        """Private: whether its own data is enough for an estimate."""
        if self.held_out is not None:
            return len(paid_episodes(self.held_out)[0]) >= MIN_EPISODES
        return isinstance(self.acting_agent, Regrets) and self.acting_agent.can_validate()

    def own_estimate(self, history: bool = True) -> Estimate:
        """Private: from the episodes that were held out, or else by forward validation."""
        agent = self.acting_agent
        if self.held_out is not None:
            if self._estimator is None:
                self._estimator = Estimator.of(self.held_out)
            return self._estimator.of_policy(agent.acting_policy(), history)
        if isinstance(agent, Regrets) and agent.updates:
            return agent.validation(history)
        raise InputError("this run held no episodes out; give it data to estimate from")

    def findings(self) -> str:
        """Private: what a run with no environment has found, as `train` prints it."""
        agent = self.acting_agent
        lines = []
        if isinstance(agent, Regrets) and agent.updates:
            lines.append(basis_in_words(agent.policy.learnt))
        if self.options.eval_episodes and self.can_estimate():
            lines.append(str(self.own_estimate()))
            if agent.acting_policy().initial_state(1) is not None:
                lines.append(str(self.own_estimate(history=False)).splitlines()[0])
        else:
            lines.append("The gain was not estimated; a later log can give it.")
        return "\n".join(lines)

    def _as_own(self, data: EpisodicMemory) -> EpisodicMemory:
        """Another policy's steps as the run's own are: in its spaces, and less its costs."""
        scale = "normalised" if data.metadata.get(NORMALISED) else "raw"
        own_scale = "normalised" if observation_moments(self.current_statistics()) else "raw"
        if scale != own_scale:
            raise InputError(
                f"the data's observations are {scale}, and the run's {own_scale}; record and train "
                "without NormalizeObservation, since the agent standardises its inputs itself"
            )
        return with_costs(in_spaces_of(self.memory, data), self.options.action_costs)

    def evaluate(
        self,
        episodes: int | None = None,
        *,
        render: bool = False,
        video: PathLike | None = None,
        metric: str = "return",
    ) -> ndarray:
        """The returns of that many episodes, on the run's fixed evaluation seeds.

        Args:
            episodes: by default `eval_episodes`.
            render: whether to show them in a window.
            video: a .gif or .mp4 to film the first episode to.
            metric: in place of the return, "success", "length", or a key of the last `info`.
        """
        results = self.evaluate_by(self.agent_for(metric), episodes, render, video)
        names = {f"eval_{name}": name for episode in results for name in episode}
        name = names[column_named(metric, names, "an evaluation")]
        return np.array([episode.get(name, np.nan) for episode in results])

    def evaluate_episodes(
        self, episodes: int | None = None, *, render: bool = False, video: PathLike | None = None
    ) -> list[Episode]:
        """As `evaluate`, with all of each episode's numbers in a dict.

        Args:
            episodes: by default `eval_episodes`.
            render: whether to show them in a window.
            video: a .gif or .mp4 to film the first episode to.
        """
        return self.evaluate_by(self.agent, episodes, render, video)

    def agent_for(self, metric: str) -> Agent:
        """Private: one to evaluate by. Only the critic's figures need it to load TensorFlow."""
        return self.agent if needs_critic(metric) else self.acting_agent

    def evaluate_by(
        self, agent: Agent, episodes: int | None, render: bool, video: PathLike | None
    ) -> list[Episode]:
        """Private: as `evaluate_episodes`, with those figures that this agent can give."""
        options = self.options
        default = options.eval_episodes or RunConfig.eval_episodes
        count = whole_number("episodes", default if episodes is None else episodes)
        if video is not None:
            require_filmable(as_path(video))
            with self.drawn_source(evaluating=True) as source:
                limit = step_limit(source, options)
                statistics = self.current_statistics()
                with held_at(source.env, carried_over(statistics, source, options)):
                    film(source, Player(agent), options.eval_seed, limit, as_path(video))
        if self.loop:  # which leaves training as it was
            results = self.loop.evaluate(count)
        else:
            with self._source(self.evaluation_recipe(), render) as source:
                results = evaluate(agent, source, self.statistics, options, count)
        for remark in remarks_on(results):
            warn(remark, InputWarning)
        return results

    def explain(self) -> Explanation:
        """Whether it learnt from credit and why, what carries it, and what the policy remembers.

        If it never fitted credit, the report is of a fresh fit, and `in_use` is false.
        For a run that learnt from data alone, it also has the policy as a few `rules`.
        """
        policy = self.acting_agent.acting_policy()
        if self.options.held_out is not None and len(self.memory):
            return of_a_run(explain(policy, self.memory), used_by_shards=False)
        gains = gains_of(self.acting_agent)
        report = RunExplanation.of(self.memory.explain(), policy.describe_history(), gains)
        was_in_use = bool(self.progress) and self.progress[-1].get("credit_in_use", 0) > 0
        return of_a_run(report, used_by_shards=was_in_use and bool(self.options.workers))

    def log(self, name: str, value: float) -> None:
        """Put a number of your own in progress.csv and TensorBoard.

        It goes in the next row, which keeps the latest under each name. From `on_evaluation` or
        `on_end`, and after training, it goes in the last row.

        Args:
            name: of the column.
            value: one number.
        """
        if not isinstance(name, str) or not name.strip() or not name.isprintable():
            raise InputError(f"a column's name is a line of text, not {name!r:.60}")
        if name not in self.logged_names:
            taken = [
                *_OUR_COLUMNS,
                *self.logged_names,
                *(self.progress[-1] if self.progress else ()),
            ]
            if key_of(name) in map(key_of, taken) or name.startswith(_OUR_PREFIXES):
                raise InputError(f"there is a column {name!r} already; choose another name")
        number = as_numbers(name, value)
        if number.size != 1:
            raise InputError(f"{name} must be one number, not {number.size}")
        self.logged[name] = float(number.item())
        if name not in self.logged_names:
            self.logged_names.append(name)
        if not self.loop and self.progress:
            self.log_in_last_row()

    def log_in_last_row(self) -> None:
        """Private: write what has been logged since the last row was made."""
        if self.logged and self.progress:
            self.progress[-1].update(self.logged)
            if self.folder:
                amend(RunFolder(self.folder), self.progress[-1]["step"], self.logged)
            self.logged = {}

    def export(self, path: PathLike, *, wrapped: bool = False) -> None:
        """Write the greedy policy as .onnx or .npz, to run without ecmem or TensorFlow.

        Raw observations [N, ...] go in, and the environment's actions come out. The file of a run
        that learnt from a log holds its names, categories and labels too, as `schema`.

        Args:
            path: the file, whose ending chooses the format.
            wrapped: write one that acts in the wrapped environment, for wrappers that cannot go in
                the file.
        """
        known = None if wrapped else self.preprocessing
        if not wrapped and (known is None or known["unknown"]):
            with self._source(self._recipe()) as source:
                known = preprocessing.describe(source.env, probe=True)
        export(
            self.acting_agent,
            as_path(path),
            wrappers=known,
            statistics=self.current_statistics(),
            schema=self.schema,
            mask_columns=(self.preprocessing or {}).get("mask_columns"),
        )

    def record(
        self,
        episodes: int | None = None,
        *,
        steps: int | None = None,
        explore: bool = False,
        seed: int = 2_000_000,
    ) -> EpisodicMemory:
        """A new memory of the policy's steps, up to the first limit; by default 10 episodes.

        Their mean return is `metadata["mean_return"]`.

        Args:
            episodes: the most episodes.
            steps: the most steps.
            explore: whether to explore as in training.
            seed: episode i has the seed `seed + i`.
        """
        if episodes is None and steps is None:
            episodes = 10
        max_episodes = math.inf if episodes is None else whole_number("episodes", episodes)
        max_steps = math.inf if steps is None else whole_number("steps", steps)
        with self._source(self._recipe()) as source:
            if source.width > 1:
                raise InputError(
                    "recording needs a single environment; load the run with one as env="
                )
            limits = max_episodes, max_steps, step_limit(source, self.options)
            seed = whole_number("seed", seed, 0)
            agent = self._agents.exploring() if explore else self.acting_agent
            return record(agent, source, self.current_statistics(), limits, explore, seed)

    def evaluation_recipe(self) -> EnvRecipe:
        """Private: makes the environment that the run is evaluated in."""
        if self.refusal:
            raise self.refusal
        return evaluation_recipe(self.env_source, self.eval_source, self.options)

    def _recipe(self) -> EnvRecipe:
        if self.refusal:
            raise self.refusal
        return recipe_for(self.env_source, self.options)

    def current_statistics(self) -> State:
        """Private: what the wrappers have learnt by now."""
        return self.loop.statistics() if self.loop else self.statistics

    def policy_state(self) -> dict[str, Any]:
        """Private: all that acting needs."""
        return {
            "observation_space": describe(self.agent.observation_space),
            "action_space": describe(self.agent.action_space),
            "agent": self.agent.state_dict(),
            "logged": (self.logged, self.logged_names),
            "schema": self.schema.as_dict() if self.schema else None,
        } | {name: getattr(self, name) for name in _SAVED}

    def load_policy_state(self, state: dict[str, Any]) -> None:
        """Private: go on from a `policy_state`."""
        self._agents.load_state_dict(state["agent"])
        self.logged, self.logged_names = state["logged"]
        self._schema = Schema.from_dict(state["schema"]) if state["schema"] else None
        for name in _SAVED:
            setattr(self, name, state[name])

    @contextmanager
    def drawn_source(self, evaluating: bool) -> Iterator[Source]:
        """Private: the evaluation or the training environment, made to render to arrays."""
        with off_screen():
            recipe = self.evaluation_recipe() if evaluating else self._recipe()
            recipe.draw_to_arrays()
            with self._source(recipe) as source:
                yield source

    @contextmanager
    def _source(self, recipe: EnvRecipe, render: bool = False) -> Iterator[Source]:
        with closing(recipe):
            env = None if render else recipe.make_another()
            source = source_of(recipe.make(render) if env is None else env)
            require_spaces(source, self.acting_agent)
            yield source

    def __repr__(self) -> str:
        return f"<Run of {self.options.agent} at step {self.acting_agent.steps:,}>"


def recipe_for(env: Any, config: RunConfig) -> EnvRecipe:
    if env is None and config.env is None:
        raise InputError("this run's environment has no id; in Python, pass it again as env=")
    for name, value in {"wrappers": config.wrappers, "env_kwargs": config.env_kwargs}.items():
        if UNSAVED in repr(value):
            raise InputError(
                f"the {name} could not be saved; in Python, pass them again as {name}="
            )
    source = config.env if env is None else env
    wrappers = list(config.wrappers)
    if config.frame_stack > 1:
        wrappers.append({"FrameStackObservation": {"stack_size": config.frame_stack}})
    if config.label_data:
        wrappers.append({"AppendLabel": {"count": len(config.data), "index": config.expert}})
    return EnvRecipe(source, config.env_kwargs, wrappers, config.reward_delay, config.seed)


def evaluation_recipe(env: Any, eval_env: Any, config: RunConfig) -> EnvRecipe:
    """With no `eval_env`, the training environment's, with `eval_env_kwargs` over its own."""
    if config.eval_env is None:
        return recipe_for(
            env, replace(config, env_kwargs=config.env_kwargs | config.eval_env_kwargs)
        )
    if eval_env is None and config.eval_env == UNSAVED:
        raise InputError("eval_env could not be saved; in Python, pass it again as eval_env=")
    usual = usual_settings(config.eval_env, config.eval_env_kwargs).get("env_kwargs", {})
    own = replace(config, env=config.eval_env, env_kwargs=usual | config.eval_env_kwargs)
    return recipe_for(eval_env, own)


def require_spaces(source: Source, agent: Agent) -> None:
    for name in ("observation_space", "action_space"):
        found = as_gymnasium(getattr(source, name))
        wanted = getattr(agent, name)
        if found != wanted:
            raise InputError(f"the environment's {name} is {found}, but the run's is {wanted}")


def spaces_of(state: dict[str, Any]) -> tuple[Any, Any]:
    return build(state["observation_space"]), build(state["action_space"])
