"""Compiled code is shared between equal traces, and never fills the process."""

import gc
import sys
from pathlib import Path

import numpy as np
import pytest

import ecmem
from ecmem.networks import programs
from ecmem.networks.backend import tf
from ecmem.networks.xla import Compiled
from tests.probes import STEER, TINY

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the limits are Linux's")


def test_only_a_trace_that_is_the_same_program_is_spared_compiling():
    def scaler(weight, shift):
        variable = tf.Variable(weight)

        def function(rows):
            def body(count, total):
                return count + 1, total * variable + shift

            return [tf.while_loop(lambda count, _: count < 2, body, (0, rows["x"]))[1]]

        return Compiled(function, "CPU:0")

    def outcome(weight, shift):
        gc.collect()  # the first one's variable is gone by now
        before = len(programs._compiled)
        result = scaler(weight, shift)({"x": np.float32([1])})[0].item()
        return result, len(programs._compiled) - before

    assert [outcome(2.0, 7.0), outcome(3.0, 7.0), outcome(3.0, 9.0)] == [(25, 1), (37, 0), (45, 1)]


@pytest.mark.parametrize(("env", "agent"), [("Pendulum-v1", "em-td3"), ("CartPole-v1", "em-dqn")])
def test_a_default_agent_with_another_seed_and_rate_compiles_nothing(env, agent):
    def programs_after(**settings):
        ecmem.train(env, agent, 200, warmup_steps=100, eval_episodes=0, progress=False, **settings)
        return len(programs._compiled)

    assert programs_after(seed=0) == programs_after(seed=1, learning_rate=0.002) > 0


def leave_mappings(monkeypatch, count):
    """Lower the limit that ecmem reads, so that only so many mappings seem to be left."""
    in_use = len(Path("/proc/self/maps").read_text().splitlines())
    limit = Path("max_map_count").resolve()
    limit.write_text(f"{in_use + count}\n")
    monkeypatch.setattr(programs, "_MAPPING_LIMIT", limit)


def adder(number):
    return Compiled(lambda rows: [rows["x"] + number], "CPU:0")


@on_linux
def test_a_run_that_might_run_out_of_mappings_is_refused_before_it_begins(monkeypatch):
    leave_mappings(monkeypatch, 2000)
    with pytest.raises(ecmem.InputError, match=r"max_map_count.*in a new process"):
        ecmem.train(STEER, "td3", 200, out="run", progress=False, **TINY)
    assert not Path("run").exists()


@on_linux
def test_with_no_mappings_left_only_a_program_that_is_compiled_already_runs(monkeypatch):
    inputs = {"x": np.zeros(1)}
    adder(11)(inputs)
    leave_mappings(monkeypatch, 300)
    assert adder(11)(inputs)[0] == 11
    with pytest.raises(ecmem.InputError, match="running out of memory mappings"):
        adder(12)(inputs)


@on_linux
def test_a_lack_of_ram_refuses_an_agent_only_once_many_programs_are_held(monkeypatch):
    monkeypatch.setattr(programs, "usable_ram", lambda: 10**8)  # as in a container that is full
    monkeypatch.setattr(programs, "_compiled", {})
    programs.require_room_for_an_agent()
    monkeypatch.setattr(programs, "_compiled", dict.fromkeys(range(200)))
    with pytest.raises(ecmem.InputError, match="out of RAM: it holds 200 compiled programs"):
        programs.require_room_for_an_agent()
