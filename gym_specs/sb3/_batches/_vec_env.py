"""The ``VecEnv`` of an adapted batch, in each mode of autoreset."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from gym_specs import _tree, stack
from gym_specs._arrays import FLOAT32, FLOAT64, as_array, check_shape
from gym_specs._host._masks import METHOD
from gym_specs._tensors import NUMPY_DTYPES
from gym_specs._tree import Value
from gym_specs.convert import to_space
from gym_specs.convert._internal import declared_spec
from gym_specs.pipeline import Step
from gym_specs.sb3._batches._episodes import Episodes, first_infos, last_infos
from gym_specs.sb3._batches._idle import IdleInfo, IdleRows, entropy_error
from gym_specs.specs import Spec
from gym_specs.wrappers._internal import AdaptedBatch, Autoreset, Finals, Info


class BatchVecEnv(VecEnv):
    """Gives SB3 exactly the transitions that happened, and copies what a simulator may overwrite.

    :ivar batch: the adapted ``VectorEnv`` inside.
    :ivar last_info: the ``info`` of the whole batch, from the newest step or reset. A row's own is
        built only where its episode ends.
    :ivar idle_rows: what adds the leaf "idle", or None if the observation has none.
    :ivar are_idle: which rows are idle in the newest observation.
    :ivar were_idle: the rows whose action the last step ignored.
    """

    _has_reset_infos = False

    def __init__(
        self,
        batch: AdaptedBatch,
        has_finals: bool,
        may_tune_entropy: bool,
        idle_rows: str | None,
        has_absent_rows: bool = False,
    ) -> None:
        self.batch, self._simulator, self._mode = batch, batch.simulator, batch.required_mode()
        if not has_finals and self._mode is not Autoreset.SAME_STEP:
            raise ValueError(
                f"final_observations=False is for the mode 'same_step', and {self._simulator.name} "
                f"has {self._mode.value!r}. Leave it out."
            )
        self._has_finals, self._spec = has_finals, declared_spec(batch)
        # Whether autoreset= has overruled the simulator, so that each end must prove it right.
        self._is_disputed = self._simulator.stated_mode() not in (None, self._mode)
        if self._mode is Autoreset.DISABLED:
            self._simulator.require_partial_resets()
        is_next_step = self._mode is Autoreset.NEXT_STEP
        self._resets_rows = self._mode is Autoreset.DISABLED or (
            is_next_step and not self._is_disputed and self._simulator.can_reset_rows
        )
        # Saved models of a next-step batch have the leaf, also where no row is ever idle.
        has_leaf = is_next_step and not (self._resets_rows and idle_rows == "skip")
        self.idle_rows: IdleRows | None = None
        if has_leaf or has_absent_rows:
            self.idle_rows = IdleRows(self._spec, stack.read(batch).masks)
        is_box = isinstance(batch.single_action_space, gym.spaces.Box)
        self._refuses_idle_rows = may_tune_entropy and is_box and idle_rows is None
        # A space of its own, since VecNormalize writes into it.
        space = to_space(self._spec if self.idle_rows is None else self.idle_rows.spec)
        super().__init__(batch.num_envs, space, batch.single_action_space)
        self.last_info: Info = {}
        self._episodes = Episodes(self.num_envs, self._simulator.reports_episodes())
        self.are_idle, self.were_idle = np.zeros((2, self.num_envs), bool)

    def reset(self) -> Value:
        """Reset all rows. They get consecutive seeds, if the simulator takes any."""
        options = self._options[0]
        if any(other is not options and other != options for other in self._options):
            raise ValueError(
                "A batch takes one dict of options for all rows. Give set_options one."
            )
        observations, self.last_info = self.batch.reset(
            seed=self._seeds[0], options=options or None
        )
        self._reset_seeds()
        self._reset_options()
        self._episodes.restart()
        self._note_resets(self.last_info, np.arange(self.num_envs))
        self.were_idle = np.zeros(self.num_envs, bool)
        self._acted_on = self.seen(observations)
        return self._with_idle_rows(self.seen(observations))

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        """As SB3's, but a seed that it draws itself fits int32, as ALE needs it."""
        return super().seed(int(np.random.randint(2**30)) if seed is None else seed)

    def step_async(self, actions: np.ndarray) -> None:
        """Keep the actions for :meth:`step_wait`."""
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        """Step all rows, and begin a new episode in those that end."""
        if self._refuses_idle_rows and self.are_idle.any():
            raise entropy_error(int(self.are_idle.argmax()))
        observations, *numbers, self.last_info = self.batch.step(self._actions)
        try:
            return self._for_sb3(observations, numbers)
        except BaseException:
            self.batch.require_reset()
            raise

    def _for_sb3(self, observations: Value, numbers: list[Value]) -> VecEnvStepReturn:
        rewards, terminated, truncated = map(self._column, numbers, (FLOAT64, bool, bool))
        seen, ended = self.seen(observations), terminated | truncated
        were_idle = self.were_idle = self.are_idle.copy()
        infos: list[Info] = [{} for _ in range(self.num_envs)]
        if were_idle.any():
            self._end_idle_rows(ended, rewards, infos)
        self._episodes.add(rewards, ~were_idle)
        if ended.any():
            timed_out = truncated & ~terminated & self._has_finals
            self._end_episodes(ended, timed_out, seen, infos)
            if self._resets_rows:
                self._reset_rows(ended, seen)
        return self._with_idle_rows(seen), rewards.astype(FLOAT32), ended | were_idle, infos

    def _note_resets(self, info: Info, rows: np.ndarray) -> None:
        self._has_reset_infos = self._has_reset_infos or bool(info)
        if not self._has_reset_infos:
            return
        for row, own in zip(rows.tolist(), first_infos(info, rows, self.num_envs), strict=True):
            self.reset_infos[row] = own

    def _column(self, given: Value, dtype: Any) -> np.ndarray:
        column = as_array(given)
        with _tree.at(("rewards and flags",)):
            check_shape(column.shape, (self.num_envs,))
        return column.astype(dtype)

    def seen(self, observations: Value) -> Value:
        """A copy of a batch in the dtypes of its space, with the flag if there is one."""
        copied = _tree.zip_leaves(_copy_as_declared, self._spec, observations)
        return copied if self.idle_rows is None else self.idle_rows.with_flag(copied)

    def _with_idle_rows(self, seen: Value) -> Value:
        ignored = self.batch.ignored_rows
        self.are_idle = np.zeros(self.num_envs, bool)
        if ignored is not None:
            self.are_idle[:] = as_array(ignored)
        if self.idle_rows is not None and self.are_idle.any():
            self.idle_rows.make_idle(seen, np.flatnonzero(self.are_idle), self._acted_on)
        self._acted_on = seen
        return seen

    def _end_idle_rows(self, ended: np.ndarray, rewards: np.ndarray, infos: list[Info]) -> None:
        """Each is an episode of one step, which pays nothing and is not reported."""
        if (ended & self.are_idle).any():
            raise self._wrong_mode("ends an episode in the step that should have reset its row")
        rows = np.flatnonzero(self.are_idle)
        rewards[rows] = 0
        self._note_resets(self.last_info, rows)
        for row, last in zip(rows.tolist(), _rows_of(self._acted_on, rows), strict=True):
            infos[row] = {"terminal_observation": last, "TimeLimit.truncated": False}
        infos[rows[0]] = IdleInfo(infos[rows[0]])  # One is enough, and plain dicts are faster.

    def _end_episodes(
        self, ended: np.ndarray, timed_out: np.ndarray, seen: Value, infos: list[Info]
    ) -> None:
        rows = np.flatnonzero(ended)
        if self._mode is Autoreset.SAME_STEP:
            lasts = self._finals(ended, timed_out)
            self._note_resets(self.last_info, rows)
        else:
            lasts = _rows_of(seen, rows)
        reports = last_infos(self.last_info, rows, self.num_envs)
        self._episodes.end(rows, reports)
        for row, info, last in zip(rows.tolist(), reports, lasts, strict=True):
            infos[row] = info
            info["terminal_observation"] = last
            info["TimeLimit.truncated"] = bool(timed_out[row])

    def _finals(self, ended: np.ndarray, timed_out: np.ndarray) -> list[Value]:
        """The last observations in ``info``. A missing one is replaced, but never if truncated."""
        finals, rows = Finals.of(self.last_info, ended), np.flatnonzero(ended)
        has_one = np.zeros_like(ended) if finals is None else as_array(finals.flags).astype(bool)
        if self._is_disputed and self._has_finals and (ended & ~has_one).any():
            raise self._wrong_mode("ends an episode without a last observation in its info")
        if (lacks_one := timed_out & ~has_one).any():
            raise ValueError(
                f"Row {lacks_one.argmax()} was truncated, and the info has no last observation for "
                "it, from which SB3 would estimate the rest. Let the simulator give one, as Isaac "
                "Lab does with compute_final_obs=True, or pass final_observations=False."
            )
        lasts = _rows_of(self._acted_on, rows)
        if finals is None:
            return lasts
        if finals.are_objects:
            given = [self.seen(finals.values[row]) if has_one[row] else None for row in rows]
        else:
            given = _rows_of(self.seen(finals.values), rows)
        return [given[n] if has_one[row] else lasts[n] for n, row in enumerate(rows)]

    def _reset_rows(self, ended: np.ndarray, seen: Value) -> None:
        observations, info = self.batch.reset(options={"reset_mask": ended.copy()})
        self._note_resets(info, np.flatnonzero(ended))
        fresh = self.seen(observations)
        # A wrapper, such as a scaler that learns, may rightly show the other rows anew.
        is_guess = self._simulator.stated_mode() is None and self._simulator.is_bare
        must_prove = self._is_disputed or is_guess
        for path, leaf in _tree.leaves(seen):
            new = _tree.get(fresh, path)
            if must_prove and not np.array_equal(new[~ended], leaf[~ended], equal_nan=True):
                raise self._wrong_mode("resets more rows than those of a reset_mask")
            leaf[ended] = new[ended]

    def _wrong_mode(self, evidence: str) -> ValueError:
        return ValueError(
            f"{self._simulator.name} {evidence}, so its mode is not {self._mode.value!r}. Pass the "
            "right one as autoreset=, or leave that out."
        )

    def close(self) -> None:
        """Close the simulator."""
        self.batch.close()

    def get_images(self) -> list[np.ndarray | None]:
        """A frame for each row, or the one frame of a simulator that draws them all together."""
        frames: Any = self.batch.render()
        if frames is None:
            return [None] * self.num_envs
        is_one_frame = getattr(frames, "ndim", None) == 3
        return [as_array(frame) for frame in ([frames] if is_one_frame else frames)]

    def has_attr(self, attr_name: str) -> bool:
        """Whether the environments have an attribute."""
        return (
            hasattr(self.batch, METHOD) if attr_name == METHOD else self._simulator.has(attr_name)
        )

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """An attribute of each environment, or that of the whole simulator for each row."""
        rows = list(self._get_indices(indices))
        if attr_name in ("render_mode", METHOD):
            return [getattr(self.batch, attr_name)] * len(rows)
        return self._simulator.get(attr_name, rows)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """Set an attribute of each environment, or of the whole simulator."""
        self._simulator.set(attr_name, value, list(self._get_indices(indices)))

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        """Call a method of each environment, or once that of the whole simulator."""
        rows = list(self._get_indices(indices))
        if method_name == METHOD:
            return list((self.batch.action_masks() | self.are_idle[:, None])[rows])
        if method_name == "compute_reward":
            raise TypeError(
                "HER does not work on a batch. Adapt each environment, as in "
                "make_vec_env(..., wrapper_class=sb3.adapt)."
            )
        return self._simulator.call(method_name, rows, *args, **kwargs)

    def env_is_wrapped(
        self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None
    ) -> list[bool]:
        """Whether a wrapper is seen inside. It counts as a ``Monitor``, since it does that job."""
        rows = list(self._get_indices(indices))
        ours = stack.read(self.batch.template).find(wrapper_class)
        if wrapper_class is Monitor or ours is not None:
            return [True] * len(rows)
        return self._simulator.are_wrapped(wrapper_class, rows)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_are_idle" in state:  # A pickle of 0.3.0.
            self.are_idle = vars(self).pop("_are_idle")
            self.were_idle = np.zeros(self.num_envs, bool)
            self._resets_rows, self._refuses_idle_rows = self._mode is Autoreset.DISABLED, False


@stack.entry_of(BatchVecEnv)
class _BatchVecEnv(stack.Vectorizing):
    """It may add the flag of idle rows. No row of an agent is idle."""

    env: BatchVecEnv

    def read_observation_steps(self) -> Sequence[Step]:
        idle_rows = self.env.idle_rows
        flagging = () if idle_rows is None else idle_rows.pipeline.steps
        return *super().read_observation_steps(), *flagging

    def observe(self, observation: Value, is_first: bool) -> Value:
        return self.env.seen(observation)

    def kept_spec(self) -> Spec:
        return self.env._spec

    @staticmethod
    def members(env: BatchVecEnv) -> Sequence[AdaptedBatch]:
        return [env.batch]


def _copy_as_declared(leaf: Spec, x: Value) -> np.ndarray:
    return np.array(as_array(x), NUMPY_DTYPES[leaf._dtype])


def _rows_of(batch: Value, rows: np.ndarray) -> list[Value]:
    """Copies of some rows of a flat batch, one value for each."""
    if not isinstance(batch, dict):
        return list(batch[rows])
    values: list[Value] = [{} for _ in range(len(rows))]
    for key, leaf in batch.items():
        for value, part in zip(values, leaf[rows], strict=True):
            value[key] = part
    return values
