"""What an agent's file says of where it comes from. That is no path, and no argument."""

from __future__ import annotations

import sys

import gymnasium as gym

from gym_specs._host._spaces import Config
from gym_specs.convert._internal import visible_layers
from gym_specs.export._layers import Layer, converting_class, is_wrapper, name_of
from gym_specs.export._stack import Stack

_LIBRARIES = ("gym_specs", "gymnasium", "numpy", "torch", "stable_baselines3", "sb3_contrib")


def info_of(stack: Stack, algorithm: str, ignore: tuple[type, ...]) -> Config:
    """The ``info`` of an agent. Wrappers are listed from the inside out."""
    start, *wrappers = stack.layers
    inside = visible_layers(start)[::-1]
    converting = [w for w in wrappers if is_wrapper(w) and converting_class(w)]
    loaded = {name: sys.modules.get(name) for name in _LIBRARIES}
    return {
        **_environment([*inside, *wrappers]),
        "algorithm": algorithm,
        "versions": {name: str(module.__version__) for name, module in loaded.items() if module},
        "reproduced": [name_of(w) for w in converting if converting_class(w, ignore)],
        "outside": [
            name_of(w)
            for w in inside
            if is_wrapper(w) and (w is start or converting_class(w, ignore))
        ],
        "ignored": [name_of(w) for w in converting if not converting_class(w, ignore)],
    }


def _environment(inside_out: list[Layer]) -> Config:
    spec = vars(inside_out[0]).get("spec")
    if not isinstance(spec, gym.envs.registration.EnvSpec):
        return {"env_id": None, "env_had_arguments": False}
    given = {**spec.kwargs}
    env_id = spec.id
    if spec.entry_point == "gym_specs.registration:_make":  # The agent holds that id's wrappers.
        env_id = given.pop("base_id").rpartition(":")[2]
    for name in ("render_mode", "discretize", "scale", "num_envs", "vectorization_mode"):
        given.pop(name, None)
    limits = {vars(layer).get("_max_episode_steps") for layer in inside_out[1:]}
    limits.add(given.pop("max_episode_steps", None))  # make_vec hands it to a native batch.
    usual = gym.registry.get(env_id, spec)
    differs = any(repr(value) != repr(usual.kwargs.get(name)) for name, value in given.items())
    differs |= bool(limits - {None, usual.max_episode_steps})
    return {"env_id": env_id, "env_had_arguments": differs}
