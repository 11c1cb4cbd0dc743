"""A training from an id to an agent's file, with checkpoints."""

from __future__ import annotations

import contextlib
import json
import signal
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from gym_specs import _config, sb3
from gym_specs.agent._internal import require_extra, suffix_of

_SECONDS_BETWEEN_CHECKPOINTS = 60
# A large replay buffer is saved more rarely, so that saving takes at most this share of the time.
_MOST_SAVING_SHARE = 0.05
_EPISODES = 20
# As text, each of these would count as true.
_PYTHON_WORDS = {"True": True, "False": False, "None": None}


def train(
    env_id: str,
    file: Path,
    *,
    algorithm: str | None,
    steps: int,
    settings: Sequence[str],
    resume: bool,
) -> sb3.Evaluation:
    """Train until the model has had ``steps``, export it, and let the file play."""
    _config.integer("--steps", steps, 1)
    if suffix_of(file) == ".onnx":
        require_extra("onnx", "onnxscript", "onnxruntime")
    if not file.parent.is_dir():
        raise ValueError(f"There is no folder {str(file.parent)!r} for FILE. Make it first.")
    options, checkpoints = dict(map(_setting, settings)), _Checkpoints(file)
    if checkpoints.model_file.exists() and not resume:
        raise ValueError(
            f"{str(checkpoints.model_file)!r} holds an earlier training. Pass --resume to go on "
            "with it, or delete it."
        )
    with _ignoring_ctrl_c() if options.get("workers") else contextlib.nullcontext():
        if resume:
            model = checkpoints.load(env_id, algorithm, options)
        else:
            model = sb3.make(algorithm or "PPO", env_id, **options)
    with contextlib.closing(model.env):
        if model.num_timesteps < steps:
            with checkpoints.stopping_at_ctrl_c():
                remaining, on_step = steps - model.num_timesteps, checkpoints.on_step
                model.learn(remaining, on_step, reset_num_timesteps=False, progress_bar=True)
                checkpoints.save(model)
        if checkpoints.is_interrupted:
            raise KeyboardInterrupt(
                f"Saved {str(checkpoints.model_file)!r} after {model.num_timesteps:,} steps. To go "
                "on, run the same command with --resume."
            )
        sb3.export_agent(model, file)
    make_env = model._setup.description.recipe.factory(env_id)
    return sb3.evaluate(file, make_env, episodes=_EPISODES, seed=0)


@contextlib.contextmanager
def _ignoring_ctrl_c() -> Iterator[None]:
    """Workers that start meanwhile inherit this. Otherwise Ctrl-C would end them before a save."""
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def _setting(text: str) -> tuple[str, Any]:
    key, has_value, value = text.partition("=")
    if not (key and has_value):
        raise ValueError(f"--set takes KEY=VALUE, got {text!r}.")
    try:
        return key, json.loads(value)
    except json.JSONDecodeError:
        return key, _PYTHON_WORDS.get(value, value)


class _Checkpoints:
    """Keeps the model and its replay buffer beside the agent's file, and stops at Ctrl-C."""

    def __init__(self, file: Path) -> None:
        self.model_file = file.with_suffix(".zip")
        self._buffer_file = file.with_suffix(".buffer.pkl")
        self.is_interrupted = False
        self._next_save = time.monotonic() + _SECONDS_BETWEEN_CHECKPOINTS

    def load(self, env_id: str, algorithm: str | None, options: dict[str, Any]) -> Any:
        """The model of an earlier run of the same command."""
        if not self.model_file.is_file():
            raise ValueError(f"There is no {str(self.model_file)!r} to resume. Leave --resume out.")
        model = sb3.load(self.model_file, **options)
        trained = model._setup.description.env_id, type(model).__name__
        if trained[0] != env_id or trained[1].lower() != (algorithm or trained[1]).lower():
            raise ValueError(
                f"{str(self.model_file)!r} holds a training of {trained[1]} on {trained[0]}. Name "
                "those, or give another FILE."
            )
        if hasattr(model, "replay_buffer") and self._buffer_file.is_file():
            model.load_replay_buffer(self._buffer_file)
        return model

    def save(self, model: Any) -> None:
        """Each file is replaced whole or not at all."""
        start = time.monotonic()
        if hasattr(model, "replay_buffer"):
            model.save_replay_buffer(self._buffer_file)
        model.save(self.model_file)
        pause = (time.monotonic() - start) / _MOST_SAVING_SHARE
        self._next_save = time.monotonic() + max(pause, _SECONDS_BETWEEN_CHECKPOINTS)

    @contextlib.contextmanager
    def stopping_at_ctrl_c(self) -> Iterator[None]:
        """Let the step or the update end first, so that none is saved half done."""

        def interrupt(*_: object) -> None:
            self.is_interrupted = True
            signal.signal(signal.SIGINT, before)  # A second Ctrl-C ends the process at once.

        before = signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, before)

    def on_step(self, variables: dict[str, Any], _: object) -> bool:
        """A callback of SB3."""
        if time.monotonic() > self._next_save:
            self.save(variables["self"])
        return not self.is_interrupted
