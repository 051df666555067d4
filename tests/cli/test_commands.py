import json
from pathlib import Path

import pytest
from matplotlib.image import imread
from PIL import Image

from ecmem.agents.table import BUILT_IN
from ecmem.cli.main import main
from tests.probes import DRIFTER, STEER, drift, python


@pytest.fixture
def command(capsys):
    def run(*arguments):
        assert main(arguments) == 0
        return capsys.readouterr().out

    return run


def test_a_run_goes_through_every_command(command, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    run = "~/mes essais/é"
    Path("small.yaml").write_text("hidden: 16,16\nwarmup_steps: 50\ntrain_every: 10\nsteps: 5\n")
    flags = ["--config", "small.yaml", "--steps", "1e2", "--set", "eval_every=50", "--seed", "3"]
    assert "step 100," in command("train", STEER, *flags, "--out", run)
    assert "step 155," in command("resume", run, "--steps", "155")

    scores = json.loads(command("evaluate", run, "--episodes", "3", "--json"))
    assert scores["mean"] == pytest.approx(sum(scores["returns"]) / 3)
    assert scores["std"] > 0
    assert command("evaluate", run, "--best").startswith("return -")
    summary = json.loads(command("inspect", run, "--json"))
    counts = [
        summary[key] for key in ("transitions", "episodes", "terminated", "truncated", "open")
    ]
    assert counts == [155, 16, 0, 15, 1]
    assert summary["bytes"]["obs"] == 155 * 8
    assert "transitions" in command("inspect", f"{run}/episodic_memory.pkl")

    command("embed", run, "--out", "critic.png")
    command("embed", f"{run}/episodic_memory.pkl", "--out", "bare.png")
    assert (imread("critic.png") != imread("bare.png")).any()
    for axis in ("steps", "episodes", "updates", "minutes"):
        command("plot", run, "--x", axis, "--out", f"figures/{axis}.pdf")
        assert Path(f"figures/{axis}.pdf").read_bytes().startswith(b"%PDF")


def test_train_shows_a_bar_on_standard_error_and_picks_a_new_folder():
    for _ in range(2):
        result = python("-m", "ecmem", "train", STEER, "--agent", DRIFTER, "--steps", "20")
        assert "20/20" in result.stderr
        assert result.stdout.count("\n") == 1
    assert len(list(Path("runs").glob("*/config.json"))) == 2


def test_agents_and_their_settings_are_listed(command):
    assert set(BUILT_IN) <= {row["name"] for row in json.loads(command("agents", "--json"))}
    assert "em-td3" in command("agents")
    settings = {row["name"]: row for row in json.loads(command("agents", "gem", "--json"))}
    assert settings["target_rule"]["default"] == "twin-floor"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "COMMAND"),
        ("trian", "trian"),
        ("train", "name an environment"),
        ("train Pendulum-v1 --steps many", "steps must be a whole number"),
        ("train Pendulum-v1 --steps=-1", "steps must be at least 0"),
        ("train Pendulum-v1 --set gamma", "KEY=VALUE"),
        ("train Pendulum-v1 --set out=x", "no setting 'out'"),
        ("train Pendulum-v1 --set credit=false", "'redistribute' turns it on and off"),
        ("train Pendulum-v1 --config none.yaml", "none.yaml: No such file"),
        ("train Pendulum-v1 --config typo.yaml", "typo.yaml: em-td3 has no setting 'gama'"),
        ("train Pendulum-v1 --out typo.yaml", "typo.yaml is a file"),
        ("train Pendulum-v1 --out typo.yaml/run", "Not a directory"),
        ("train Pendulum-v1 --out run", "already holds a run"),
        ("train CartPole-v1 --agent td3", "continuous"),
        ("resume nowhere", "nowhere does not exist"),
        ("resume run --set path=x", "not a setting"),
        ("evaluate . ", "holds no config.json"),
        ("evaluate run --episodes 0", "--episodes"),
        ("inspect none.pkl", "none.pkl: No such file"),
        ("inspect typo.yaml", "typo.yaml is"),
        ("embed run --out map.txt", ".svg, .csv or .html"),
        ("plot nowhere --out a.png", "nowhere does not exist"),
        ("plot run --y eval_retrun --out a.png", "did you mean 'eval_return'"),
        ("report run --out a.png", "end its name in .html"),
        ("evaluate run --video a.avi", ".gif or .mp4"),
        ("evaluate run --video a.gif", "render_mode"),
        ("agents td4", "did you mean 'td3'"),
    ],
)
def test_a_mistake_is_one_line_with_status_2(arguments, message, capsys):
    Path("typo.yaml").write_text("gama: 0.9\n")
    drift(steps=1, out="run")
    assert main(arguments.split()) == 2
    out, error = capsys.readouterr()
    assert (out, error.count("\n")) == ("", 1)
    assert message in error
    assert not Path("runs").exists()


@pytest.mark.parametrize("inherited", [{}, {"TF_CPP_MIN_LOG_LEVEL": "3"}], ids=["first", "child"])
@pytest.mark.thorough
def test_tensorflow_adds_nothing_to_a_one_line_error(monkeypatch, inherited):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)
    result = python("-m", "ecmem", "train", "Pendulum-v1", "--device", "tpu", env=inherited)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)


@pytest.mark.parametrize(
    "arguments",
    [
        "--help",
        "agents",
        f"train {STEER} --agent {DRIFTER} --steps 3",
        "inspect run",
        "plot run --out a.png",
        "embed run/episodic_memory.pkl --out a.png",
    ],
)
def test_tensorflow_is_not_loaded(arguments):
    drift(out="run")
    result = python("-X", "importtime", "-m", "ecmem", *arguments.split())
    assert result.returncode == 0
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "ecmem" in imported
    assert "tensorflow" not in imported


@pytest.mark.parametrize("name", ["film.gif", "film.mp4"])
def test_an_episode_is_filmed_with_no_display(name, monkeypatch):
    import imageio_ffmpeg

    monkeypatch.delenv("DISPLAY", raising=False)
    drift("Pendulum-v1", 1, "run", eval_max_steps=6)
    result = python("-m", "ecmem", "evaluate", "run", "--video", name)
    assert result.stdout.startswith("return"), result.stderr
    if name.endswith("gif"):
        assert (Image.open(name).n_frames, Image.open(name).size) == (7, (500, 500))
    else:
        assert imageio_ffmpeg.count_frames_and_secs(name)[0] == 7
