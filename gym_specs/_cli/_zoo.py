"""A run of rl-zoo, rebuilt by ``rl_zoo3`` itself and exported."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

# Nothing trains, and functions that another version of Python has pickled may not load.
_NOT_LOADED = {
    "learning_rate": 0.0,
    "lr_schedule": lambda _: 0.0,
    "clip_range": lambda _: 0.0,
    "buffer_size": 1,
    "optimize_memory_usage": False,
}


def export_run(
    folder: Path,
    file: Path,
    *,
    best: bool,
    outside: str | None,
    ignore: list[str],
    portable: bool,
    stochastic: bool,
) -> None:
    """Write the agent of a folder such as ``logs/ppo/CartPole-v1_1``."""
    if importlib.util.find_spec("rl_zoo3") is None:
        raise ImportError("export reads a run through rl-zoo. Run 'pip install rl_zoo3'.")
    settings = _settings_folder(folder)
    model_path = folder / ("best_model.zip" if best else f"{settings.name}.zip")
    _check_model(model_path)

    import yaml
    from rl_zoo3 import ALGOS, get_saved_hyperparams

    from gym_specs import sb3

    arguments = yaml.unsafe_load((settings / "args.yml").read_bytes())  # As rl-zoo reads it.
    hyperparams, _ = get_saved_hyperparams(str(settings), test_mode=True)
    if hyperparams["normalize"] and not (settings / "vecnormalize.pkl").is_file():
        raise ValueError(
            f"This run was normalized, and its statistics, {str(settings / 'vecnormalize.pkl')!r}, "
            "are missing. rl-zoo writes them when the training ends."
        )
    needs_env = "HerReplayBuffer" in str(hyperparams.get("replay_buffer_class"))
    with contextlib.closing(_environment(settings, arguments, hyperparams)) as env:
        model = ALGOS[arguments["algo"]].load(
            model_path, env if needs_env else None, "cpu", custom_objects=_NOT_LOADED
        )
        try:
            sb3.export_agent(
                model,
                file,
                env,
                outside=None if outside is None else _wrapper_named(outside, env),
                ignore=[_wrapper_named(name, env) for name in ignore],
                portable=portable,
                stochastic=stochastic,
            )
        except (TypeError, ValueError) as error:
            if "outside=" not in str(error):
                raise
            raise type(error)(f"{error} Here, write --outside CLASS or --ignore CLASS.") from error


def _settings_folder(folder: Path) -> Path:
    """The one inside a run, which is named after its environment."""
    found = [path.parent for path in folder.glob("*/config.yml")]
    if len(found) != 1 or not (found[0] / "args.yml").is_file():
        raise ValueError(
            f"{str(folder)!r} is no run of rl-zoo, which has ENV_ID/config.yml and "
            "ENV_ID/args.yml. Give a folder such as logs/ppo/CartPole-v1_1."
        )
    return found[0]


def _check_model(path: Path) -> None:
    if not path.is_file():
        raise ValueError(
            f"There is no model {str(path)!r}. rl-zoo writes the last model when the training "
            "ends, and best_model.zip, which --best takes, after an evaluation."
        )
    with zipfile.ZipFile(path) as archive:
        is_old = b"'gym.spaces." in archive.read("data")
    if is_old and importlib.util.find_spec("gym") is None:
        raise ImportError(
            "This model was saved with the retired gym. Run 'pip install gym==0.26.2 shimmy'."
        )


def _environment(settings: Path, arguments: Mapping[str, Any], hyperparams: dict[str, Any]) -> Any:
    """The ``VecEnv`` of the training, with its statistics."""
    from rl_zoo3 import create_test_env

    for package in ("rl_zoo3.import_envs", *arguments.get("gym_packages", ())):
        importlib.import_module(package)
    return create_test_env(
        str(arguments["env"]),
        stats_path=str(settings),
        should_render=False,
        hyperparams=hyperparams,
        env_kwargs=arguments.get("env_kwargs") or hyperparams.get("env_kwargs"),
    )


def _wrapper_named(name: str, env: Any) -> type:
    from gym_specs import stack

    kinds = {layer.name: type(layer.env) for layer in reversed(stack.read(env).wrappers)}
    short = name.replace(":", ".").rpartition(".")[2]
    if short not in kinds:
        raise ValueError(f"This run has no wrapper {name!r}. It has {list(kinds)}.")
    return kinds[short]
