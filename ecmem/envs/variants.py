"""MuJoCo tasks with other physics, for studies of transfer. Importing this registers them.

ecmem/HalfCheetahHalfGravity-v5, ecmem/HopperDoubleGravity-v5 and so on, and
ecmem/AntShortFrontLegs-v5.
"""

import tempfile
from importlib.resources import files
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import gymnasium
from gymnasium.envs.registration import load_env_creator

WALKERS = ("HalfCheetah", "Hopper", "Walker2d", "Ant", "Humanoid")
GRAVITIES = {"HalfGravity": 0.5, "DoubleGravity": 2.0}


def with_gravity(walker: str, gravity: float, **arguments: Any) -> Any:
    env = _creator(walker)(**arguments)
    env.model.opt.gravity[:] *= gravity
    return env


def ant_with_short_legs(share: float = 0.5, **arguments: Any) -> Any:
    """The two legs that lead when it walks for reward, along x, have that share of their length."""
    model = ElementTree.fromstring(
        files("gymnasium.envs.mujoco").joinpath("assets/ant.xml").read_text()
    )
    for hip in model.iterfind("worldbody/body/body/body"):
        if float(hip.attrib["pos"].split()[0]) > 0:
            sized = [(geom, "fromto") for geom in hip.iter("geom")]
            for part, name in sized + [(knee, "pos") for knee in hip.iterfind("body")]:
                part.set(name, " ".join(str(share * float(x)) for x in part.attrib[name].split()))
    with tempfile.TemporaryDirectory() as folder:
        ElementTree.ElementTree(model).write(path := Path(folder, "ant.xml"))
        return _creator("Ant")(xml_file=str(path), **arguments)


def _creator(walker: str) -> Any:
    return load_env_creator(str(gymnasium.spec(f"{walker}-v5").entry_point))


for _walker in WALKERS:
    for _name, _gravity in GRAVITIES.items():
        gymnasium.register(
            f"ecmem/{_walker}{_name}-v5",
            f"{__name__}:with_gravity",
            max_episode_steps=1000,
            kwargs={"walker": _walker, "gravity": _gravity},
        )
gymnasium.register(
    "ecmem/AntShortFrontLegs-v5", f"{__name__}:ant_with_short_legs", max_episode_steps=1000
)
