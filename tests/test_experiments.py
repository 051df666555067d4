"""The committed results belong to the committed plans in experiments/."""

import pytest
import yaml

from ecmem.grids.plan import read_plan
from tests.probes import ROOT


@pytest.mark.parametrize(
    "file", sorted(ROOT.glob("experiments/*.yaml")), ids=lambda path: path.stem
)
def test_committed_results_were_made_with_the_settings_that_their_files_give(file):
    late = "bsuite", "graph_jsp_env", "icu_sepsis"
    needs = {"late": late, "late_n": late}
    needs |= dict.fromkeys(("held_out", "search", "slow_starts", "wide"), ("shimmy",))
    for package in needs.get(file.stem, ()):
        pytest.importorskip(package)
    plan = read_plan(file, ROOT / "experiments/results" / file.stem)  # refuses other settings
    assert plan.stored()
    assert plan.stored().keys() == {job.name for job, _ in plan.finished()}


def test_the_rivals_under_a_delay_meet_the_default_s_tasks_seeds_and_evaluations():
    rivals, default = (
        yaml.safe_load((ROOT / f"experiments/{name}.yaml").read_text())
        for name in ("delay", "default")
    )
    assert rivals["tasks"] == [task for task in default["tasks"] if task["group"] == "delayed"]
    assert all(rivals[key] == default[key] for key in ("seeds", "eval_every", "eval_episodes"))
