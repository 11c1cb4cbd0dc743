"""Export of a saved model, or of a run of rl-zoo, which ``rl_zoo3`` itself rebuilds."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

# Nothing trains, and functions that another version of Python has pickled may not load.
_NOT_LOADED = {
    "learning_rate": 0.0,
    "lr_schedule": lambda _: 0.0,
    "clip_range": lambda _: 0.0,
    "buffer_size": 1,
    "optimize_memory_usage": False,
}


class Options(NamedTuple):
    """The options of the command that ``sb3.export_agent`` has too. Classes go by name."""

    outside: str | None
    ignore: list[str]
    portable: bool
    stochastic: bool


def export_model(path: Path, file: Path, env_id: str | None, options: Options) -> None:
    """Write the agent of a zip that a model of ``sb3.make`` has saved."""
    from gym_specs import sb3

    model = sb3.load(path, env_id, "cpu", n_envs=1, workers=False)
    if model.env is None:
        raise ValueError(
            f"{str(path)!r} names no id. Give one as --env, or in Python, call sb3.export_agent "
            "on sb3.load(path, env)."
        )
    with contextlib.closing(model.env):
        _export(model, file, None, options)


def export_run(
    folder: Path,
    file: Path,
    env_id: str | None,
    options: Options,
    *,
    best: bool,
    any_statistics: bool,
) -> None:
    """Write the agent of a folder such as ``logs/ppo/CartPole-v1_1``."""
    if importlib.util.find_spec("rl_zoo3") is None:
        raise ImportError("export reads a run through rl-zoo. Run 'pip install rl_zoo3'.")
    settings = _settings_folder(folder)
    last_path, best_path = folder / f"{settings.name}.zip", folder / "best_model.zip"
    model_path = best_path if best else last_path
    steps = _checked_steps(model_path)

    from rl_zoo3 import ALGOS

    arguments = _read_yaml(settings / "args.yml", "algo", "env")
    hyperparams = _read_yaml(settings / "config.yml")
    # rl-zoo normalizes for an empty dict too, and writes the statistics at the end only then.
    was_asked = hyperparams.get("normalize") == {} or bool(hyperparams.get("normalize"))
    is_normalized = _has_statistics(settings, arguments, was_asked)
    hyperparams.update(normalize=is_normalized, normalize_kwargs={})
    needs_env = "HerReplayBuffer" in str(hyperparams.get("replay_buffer_class"))
    with contextlib.closing(_environment(settings, env_id, arguments, hyperparams)) as env:
        owner = last_path if was_asked and last_path.is_file() else best_path
        is_of_the_model = not owner.is_file() or _checked_steps(owner) == steps
        if is_normalized and env.norm_obs and not (is_of_the_model or any_statistics):
            raise ValueError(
                f"rl-zoo keeps one set of statistics, and these are those of {owner.name}. With "
                f"them, {model_path.name} would act otherwise than it did. Export the other model, "
                "or accept that with --any-statistics."
            )
        model = ALGOS[arguments["algo"]].load(
            model_path, env if needs_env else None, "cpu", custom_objects=_NOT_LOADED
        )
        _export(model, file, env, options)


def _export(model: Any, file: Path, env: Any, options: Options) -> None:
    from gym_specs import sb3

    wrapped = model.env if env is None else env
    outside = None if options.outside is None else _wrapper_named(options.outside, wrapped)
    ignore = [_wrapper_named(name, wrapped) for name in options.ignore]
    forms = {"portable": options.portable, "stochastic": options.stochastic}
    try:
        sb3.export_agent(model, file, env, outside=outside, ignore=ignore, **forms)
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


def _read_yaml(path: Path, *keys: str) -> dict[str, Any]:
    import yaml

    try:
        content = yaml.unsafe_load(path.read_bytes())  # As rl-zoo reads it.
    except yaml.YAMLError as error:
        raise ValueError(f"{str(path)!r} is damaged: {error}") from error
    if not isinstance(content, dict) or not content.keys() >= set(keys):
        raise ValueError(f"{str(path)!r} is empty or incomplete. Copy the run again.")
    return content


def _has_statistics(settings: Path, arguments: Mapping[str, Any], was_asked: bool) -> bool:
    """A run that goes on from a normalized one is normalized too, whatever its config says."""
    path, earlier = settings / "vecnormalize.pkl", arguments.get("trained_agent")
    is_inherited = (
        bool(earlier) and (Path(str(earlier)).parent / settings.name / path.name).is_file()
    )
    if (was_asked or is_inherited) and not path.is_file():
        raise ValueError(
            f"This run was normalized, and its statistics, {str(path)!r}, are missing. rl-zoo "
            "writes them when the training ends."
        )
    return path.is_file()


def _checked_steps(path: Path) -> int:
    """The number of steps that a saved model has had."""
    if not path.is_file():
        raise ValueError(
            f"There is no model {str(path)!r}. rl-zoo writes the last model when the training "
            "ends, and best_model.zip, which --best takes, after an evaluation."
        )
    try:
        with zipfile.ZipFile(path) as archive:
            data = archive.read("data")
        steps = json.loads(data)["num_timesteps"]
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise ValueError(f"{str(path)!r} is empty or damaged: {error}. Copy it again.") from error
    if b"'gym.spaces." in data and importlib.util.find_spec("gym") is None:
        raise ImportError(
            "This model was saved with the retired gym. Run 'pip install gym==0.26.2 shimmy'."
        )
    return steps


def _environment(
    settings: Path, env_id: str | None, arguments: Mapping[str, Any], hyperparams: dict[str, Any]
) -> Any:
    """The ``VecEnv`` of the training, with its statistics."""
    import gymnasium as gym
    from rl_zoo3 import create_test_env

    module, _, name = (env_id or str(arguments["env"])).rpartition(":")
    for package in filter(
        None, ("rl_zoo3.import_envs", module, *arguments.get("gym_packages", ()))
    ):
        importlib.import_module(package)
    if name not in gym.registry:
        raise ValueError(
            f"The id {name!r} is not registered, or is retired. Name one with the same spaces and "
            "the same rules, as --env ID."
        )
    return create_test_env(
        name,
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
        raise ValueError(f"There is no wrapper {name!r} among {list(kinds)}.")
    return kinds[short]
