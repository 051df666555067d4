import ipaddress
import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import ecmem
from tests.probes import DRIFTER, STEER, python


def started(launch, *arguments):
    """The command, once it has passed another checkpoint, and all the processes below it."""
    memory = Path("run/episodic_memory.pkl")
    before = len(ecmem.load_memory(memory)) if memory.exists() else 0
    process = launch(*arguments, "--steps=1e9", "--quiet")
    while not (memory.exists() and len(ecmem.load_memory(memory)) > before):
        assert process.poll() is None
        time.sleep(0.2)
    return process, psutil.Process(process.pid).children(recursive=True)


def survivors(processes):
    def living():
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                if process.status() != psutil.STATUS_ZOMBIE:
                    yield process.cmdline()[:3]

    for _ in range(300):
        if not list(living()):
            break
        time.sleep(0.1)
    return list(living())


@pytest.mark.thorough
def test_ray_starts_on_loopback_leaves_nothing_and_a_killed_driver_resumes(launch):
    settings = "--set=checkpoint_every=500", "--set=eval_episodes=0"
    driver, family = started(
        launch, "train", STEER, "--agent", DRIFTER, "--workers=1", "--out=run", *settings
    )
    sockets = [x for member in family if member.is_running() for x in member.net_connections("tcp")]
    hosts = {ipaddress.ip_address(x.laddr.ip) for x in sockets if x.status == psutil.CONN_LISTEN}
    driver.kill()
    driver.wait()
    assert hosts
    assert all((getattr(host, "ipv4_mapped", None) or host).is_loopback for host in hosts), hosts
    assert not survivors(family)

    driver, family = started(launch, "resume", "run")
    driver.send_signal(signal.SIGINT)
    assert driver.wait(60) == 130
    assert not survivors(family)
    run = ecmem.load_run("run")
    assert len(run.memory) == run.agent.steps >= 1000
    firsts = [
        run.memory.get(ids[:2])["obs"][-1, 0] for ids in run.memory.trajectories() if len(ids) > 1
    ]
    assert len(set(firsts)) == len(firsts)  # new workers do not play the old ones' seeds again


def test_without_ray_workers_name_the_extra():
    script = "import sys; sys.modules['ray'] = None; from ecmem.cli.main import main; "
    result = python(
        "-c", script + f"sys.exit(main(['train', '{STEER}', '--agent={DRIFTER}', '--workers=1']))"
    )
    assert (result.returncode, 'pip install ".[ray]"' in result.stderr) == (2, True)
