"""SpecReplayBuffer holds and samples what SB3's buffers do, to the bit."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Graph, MultiBinary, MultiDiscrete, OneOf, Sequence
from gymnasium.wrappers import FrameStackObservation
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import DQN
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnvWrapper, VecFrameStack, VecNormalize

from gym_specs import _tree, sb3
from gym_specs.sb3._make._wrappers import LastFrames
from tests.replay import Noise, assert_same_bits, held

GAMMA = 0.9
BOXES = {
    "number": Box(-1, 1, (1,)),
    "vector": Box(-9, 9, (6,)),
    "doubles": Box(-9, 9, (2, 3), np.float64),
    "image": Box(0, 255, (15, 14, 3), np.uint8),
    "planes": Box(0, 99, (1, 7, 8), np.uint8),
    "flags": Box(0, 1, (3,), bool),
    "many_flags": Box(0, 1, (150,), np.int8),
}
INDICES = {"index": Discrete(4), "indices": MultiDiscrete([3] * 5), "bits": MultiBinary(11)}
VARYING = {
    "jobs": Sequence(Box(1, 2, (3,))),
    "net": Graph(Box(-1, 1, (2,)), Discrete(3)),
    "either": OneOf([Box(-1, 1, (9,)), Discrete(2)]),
}


@st.composite
def stacks(draw):
    """A function that makes one environment, and one that wraps a VecEnv of those."""
    stacker = draw(st.sampled_from([None, "adapt", "gymnasium", "vec", "make"]))
    known = {**BOXES, **(INDICES if stacker is None else VARYING if stacker == "adapt" else {})}
    names = draw(st.lists(st.sampled_from(sorted(known, reverse=True)), min_size=1, max_size=3))
    space = known[names[0]] if len(names) == 1 else Dict({name: known[name] for name in names})
    end, repeat = draw(st.sampled_from([0.05, 0, 0.3, 1])), draw(st.sampled_from([0, 0.5]))
    frames, padding = draw(st.integers(2, 4)), draw(st.sampled_from(["reset", "zero"]))

    def single(seed):
        env = Noise(space, end, repeat, seed)
        if stacker == "gymnasium":
            return FrameStackObservation(env, frames, padding_type=padding)
        if stacker == "adapt":
            return sb3.adapt(env, max_length=100 if VARYING.keys() & names else None)
        return env

    wrapper = {"vec": VecFrameStack, "make": LastFrames}.get(stacker)
    return single, lambda venv: venv if wrapper is None else wrapper(venv, frames)


class NotesLast(VecEnvWrapper):
    """Keeps each last observation as it was before VecNormalize."""

    def reset(self):
        return self.venv.reset()

    def step_wait(self):
        result = self.venv.step_wait()
        for info in result[3]:
            info["true_last"] = copy.deepcopy(info.get("terminal_observation"))
        return result


def normalized(venv):
    """Images are left out, since VecNormalize changes their dtype."""
    space = venv.observation_space
    if not isinstance(space, Dict):
        return VecNormalize(venv, norm_obs=isinstance(space, Box) and space.dtype != np.uint8)
    keys = [key for key, leaf in space.items() if isinstance(leaf, Box) and leaf.dtype != np.uint8]
    return VecNormalize(venv, norm_obs_keys=keys, clip_obs=1.5)


def is_flag(space):
    return isinstance(space, Box) and space.dtype.kind != "f" and space.high.max() == 1


class Peers:
    """Takes the place of a buffer, and fills ours and, for each environment, two of SB3's.

    SB3's n-step buffer takes no Dict, so its observations are the positions in the other one.
    """

    def __init__(self, ours, n_steps):
        self.ours, self.space = ours, ours.observation_space
        size, action, envs = ours.buffer_size, ours.action_space, range(ours.n_envs)
        kind = DictReplayBuffer if isinstance(self.space, Dict) else ReplayBuffer
        self.plain = [kind(size, self.space, action, "cpu") for _ in envs]
        options = {"n_steps": n_steps, "gamma": GAMMA}
        self.sums = [
            NStepReplayBuffer(size, Discrete(size), action, "cpu", **options) for _ in envs
        ]

    def add(self, obs, next_obs, actions, rewards, dones, infos):
        self.ours.add(obs, next_obs, actions, rewards, dones, infos)
        for env, (plain, sums) in enumerate(zip(self.plain, self.sums, strict=True)):
            before, after = (_tree.map_plain(lambda x: x[[env]], one) for one in (obs, next_obs))  # noqa: B023
            for path, leaf in _tree.leaves(self.space) if dones[env] else ():
                if is_flag(leaf):
                    _tree.get(after, path)[0] = _tree.get(infos[env]["true_last"], path)
            rest, position = (actions[[env]], rewards[env], dones[env], [infos[env]]), plain.pos
            plain.add(before, after, *rest)
            sums.add(np.array([position]), np.array([position]), *rest)

    def note_reset(self, first):
        """SB3's returns stop at a time limit. Only a reset that shows something new can be seen."""
        for env, (plain, sums) in enumerate(zip(self.plain, self.sums, strict=True)):
            last = plain.next_observations
            is_new = first is None or any(
                _tree.get(last, path)[plain.pos - 1].tobytes() != leaf[env].tobytes()
                for path, leaf in _tree.leaves(first)
            )
            if is_new and not sums.dones[sums.pos - 1]:
                sums.timeouts[sums.pos - 1] = 1

    def check_held(self):
        ours, n_envs = held(self.ours), self.ours.n_envs
        for env, plain in enumerate(self.plain):
            assert (plain.size(), plain.pos, plain.full) == (
                self.ours.size(),
                self.ours.pos,
                self.ours.full,
            )
            steps = np.arange(plain.pos - plain.size(), plain.pos)
            for name, field in ours._asdict().items():
                theirs = _tree.map_plain(lambda x: x[steps, 0], getattr(plain, name))  # noqa: B023
                theirs = theirs.astype(bool) if name in ("dones", "timeouts") else theirs
                assert_same_bits(_tree.map_plain(lambda x: x[env::n_envs], field), theirs)  # noqa: B023

    def check_samples(self, normalizer):
        only_rewards = normalizer and copy.deepcopy(normalizer)
        if normalizer:
            only_rewards.norm_obs = False
        steps = np.arange(self.ours.size())
        for env, (plain, sums) in enumerate(zip(self.plain, self.sums, strict=True)):
            expected = plain._get_samples(steps, normalizer)
            if sums.n_steps > 1:
                summed = sums._get_samples(steps, only_rewards)
                last = plain._get_samples(summed.next_observations.numpy()[:, 0], normalizer)
                expected = summed._replace(
                    observations=expected.observations, next_observations=last.next_observations
                )
            ours = self.ours._get_samples(steps * self.ours.n_envs + env, normalizer)
            assert (ours.discounts is None) == (sums.n_steps == 1)
            count = len(ours) - (sums.n_steps == 1)
            assert_same_bits(tuple(ours)[:count], tuple(expected)[:count])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*taken for PIXELS")
@given(
    stack=stacks(),
    n_envs=st.integers(1, 3),
    size=st.sampled_from([20, 1, 3, 7, 200]),
    n_steps=st.sampled_from([3, 1, 2, 9]),
    normalizes=st.booleans(),
    in_files=st.booleans(),
    legs=st.lists(
        st.tuples(st.integers(1, 25), st.sampled_from(["reset", "told", "pickle", None])),
        min_size=2,
        max_size=4,
    ),
)
def test_it_holds_and_samples_the_transitions_of_sb3(
    tmp_path_factory, stack, n_envs, size, n_steps, normalizes, in_files, legs
):
    single, wrapped = stack
    venv = wrapped(DummyVecEnv([partial(single, seed) for seed in range(n_envs)]))
    policy = "MultiInputPolicy" if isinstance(venv.observation_space, Dict) else "MlpPolicy"
    venv = NotesLast(DQN._wrap_env(venv))
    model = DQN(policy, normalized(venv) if normalizes else venv, _init_setup_model=False)
    venv, normalizer = model.env, model.get_vec_normalize_env()
    directory = tmp_path_factory.getbasetemp() / "replay" if in_files else None
    options = {"n_steps": n_steps, "gamma": GAMMA, "directory": directory}
    ours = sb3.SpecReplayBuffer(
        size, venv.observation_space, venv.action_space, "cpu", n_envs, **options
    )
    peers, rng = Peers(ours, n_steps), np.random.default_rng(0)

    def reset():
        model._last_obs = venv.reset()
        model._last_original_obs = normalizer.get_original_obs() if normalizes else model._last_obs
        return model._last_original_obs

    reset()
    for steps, event in legs:
        for _ in range(steps):
            actions = rng.integers(3, size=n_envs)
            model._store_transition(peers, actions, *venv.step(actions))
        peers.check_held()
        peers.check_samples(normalizer)
        if event == "reset":
            peers.note_reset(reset())
        elif event == "told":
            peers.ours.end_episodes()
            peers.note_reset(None)
        elif event == "pickle":
            peers.ours = pickle.loads(pickle.dumps(peers.ours, 4 + steps % 2))
