"""What an object does, through its public members alone, as builtins and arrays.

The writer stores these results, and the tests compute them again.
"""

import contextlib
import copy
import math
import zlib

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.preprocessing import preprocess_obs

import gym_specs as gs
from gym_specs import sb3
from tests.releases import cases
from tests.releases.environments import ACTIONS, draw, make, stacked

_WEIGHTS = np.random.RandomState(0).uniform(-1, 1, 211)
_ATTRIBUTES = {
    "pixel": ("maximum", "clip"),
    "min_max": ("minimum", "maximum", "count", "clip"),
    "standard": ("mean", "std", "count", "eps", "clip"),
    "quantile": ("lower", "upper", "count", "clip"),
}


def plain(value):
    """A copy that names no class but NumPy's. A tensor stays apart from an array."""
    if isinstance(value, torch.Tensor):
        return {"tensor": value.detach().numpy().copy()}
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(plain, value))
    if isinstance(value, list):
        return list(map(plain, value))
    return copy.copy(value)


def assert_close(actual, expected, path="result"):
    """Equal in nesting, dtype and shape. Floats may differ as those of two CPUs do."""
    if isinstance(expected, dict):
        assert isinstance(actual, dict), path
        assert actual.keys() == expected.keys(), path
        for key in expected:
            assert_close(actual[key], expected[key], f"{path}/{key}")
    elif isinstance(expected, (list, tuple)):
        assert (type(actual), len(actual)) == (type(expected), len(expected)), path
        for position, item in enumerate(expected):
            assert_close(actual[position], item, f"{path}/{position}")
    elif isinstance(expected, (np.ndarray, np.generic)):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), path
        if expected.dtype.kind == "f":
            tolerance = 1e-9 if expected.dtype == np.float64 else 1e-4
            np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=path)
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=path)
    else:
        assert actual == expected, path


def _tensors(value):
    if isinstance(value, dict):
        return {key: _tensors(item) for key, item in value.items()}
    if isinstance(value, spaces.GraphInstance):
        return value._make(map(_tensors, value))
    return tuple(map(_tensors, value)) if isinstance(value, tuple) else torch.tensor(value)


def set_weights(module):
    """Give each parameter values that follow from its name. They repeat, so files compress."""
    with torch.no_grad():
        for name, parameter in module.named_parameters():
            values = np.resize(np.roll(_WEIGHTS, zlib.crc32(name.encode())), parameter.shape)
            scale = 1.5 / math.sqrt(parameter[0].numel()) if parameter.ndim > 1 else 0.1
            parameter.copy_(torch.from_numpy(values * scale))


def of_space(space):
    """Its own == is approximate, and ignores the order of keys."""
    if isinstance(space, spaces.Dict):
        return [(key, of_space(member)) for key, member in space.items()]
    if isinstance(space, spaces.Tuple):
        return tuple(map(of_space, space))
    kinds = [kind.__name__ for kind in type(space).__mro__ if kind.__name__ in spaces.__all__]
    names = ("low", "high", "n", "nvec", "start", "max_length")
    fields = {name: np.asarray(getattr(space, name)) for name in names if hasattr(space, name)}
    return {"kind": kinds[0], "shape": space.shape, "dtype": str(space.dtype), **fields}


def _meanings(space):
    spec = gs.from_space(space)
    return {tag: spec.paths(tag) for tag in ("pixels", "state", "text")}


def _step(env, next_action):
    """Take the first action that no mask or padding forbids."""
    for _ in range(20):
        with contextlib.suppress(ValueError):
            return env.step(next_action())
    return env.step(next_action())


def of_env(env):
    """Its spaces, what it shows, and what the bare environment receives, over a few steps."""
    bare, random = env.unwrapped, np.random.RandomState(0)
    results = {
        "observation_space": of_space(env.observation_space),
        "action_space": of_space(env.action_space),
        "meanings": _meanings(env.observation_space),
        "observations": [plain(env.reset(seed=0)[0])],
        "received": [],
    }
    for _ in range(4):
        observation, *_ = _step(env, lambda: draw(env.action_space, random))
        results["observations"].append(plain(observation))
        results["received"].append(plain(getattr(bare, "received", None)))
    if "achieved_goal" in getattr(bare.observation_space, "spaces", ()):
        results["reward"] = env.get_wrapper_attr("compute_reward")(
            np.array([0, 4]), np.array([2, 1]), [{}, {}]
        )
    return results


def of_running_env(env):
    """Its masks, what it shows and what the bare environment receives, past an episode's end."""
    steps, random = [], np.random.RandomState(1)
    is_batch = isinstance(env, gym.vector.VectorEnv)
    for _ in range(8):
        observation, _, ended, _, info = _step(env, lambda: draw(env.action_space, random))
        step = {"observation": observation, "received": env.unwrapped.received}
        if is_batch and ended.any():
            step["final"] = list(info["final_obs"])
        elif not is_batch and env.has_wrapper_attr("action_masks"):
            step["mask"] = env.get_wrapper_attr("action_masks")()
        steps.append(plain(step))
        if not is_batch and ended:
            env.reset()
    return steps


def of_adapted_spaces(pair):
    """The pair that ``adapt`` gave, as ``policy_kwargs`` reads it without the wrappers."""
    env = gym.Env()
    env.observation_space, env.action_space = pair
    return {
        "spaces": [of_space(space) for space in pair],
        "meanings": _meanings(env.observation_space),
        "policy_kwargs": sb3.policy_kwargs(env, "auto")["features_extractor_kwargs"],
    }


def of_scaler(scaler, name):
    """Both directions, whether a wrapper lets it learn, and where more data takes it."""
    observation, _, size = cases.SCALERS[name]
    x = cases.batch(observation, 3, seed=2)
    results = {"type": scaler.get_type(), "built": scaler.built}
    if scaler.built:
        scaled = scaler.transform_numpy(x)
        results["numpy"], results["torch"] = scaled, scaler.transform(_tensors(x))
        results["reversed"] = scaler.reverse_transform_numpy(scaled)
    for attribute in _ATTRIBUTES.get(scaler.get_type(), ()):
        results[attribute] = plain(getattr(scaler, attribute))
    results["wrapped"] = of_env(gs.ScaleObservation(make(observation), copy.deepcopy(scaler)))
    if size:
        scaler.partial_fit(cases.batch(observation, 9, seed=3))
        results["after_more_data"] = scaler.transform_numpy(x)
    return plain(results)


def of_spec(spec):
    zero = spec.zero()
    return {
        "type": type(spec).__name__,
        "shape": tuple(spec.shape),
        "dtype": str(spec.dtype),
        "tags": sorted(tag.name for tag in spec.metadata),
        "meta": spec.meta,
        "paths": spec.paths(),
        "zero": plain(zero),
        "holds_its_samples": spec.is_in(spec.rand((3,))),
        "space": of_space(gs.to_space(spec)),
    }


def of_discretizer(discretizer):
    indices = discretizer.space
    if isinstance(indices, gs.convert.OneHotSpace):
        chosen = [np.int8([0, 1, 0, 0, 0, 1]), np.int8([1, 0, 0, 0, 1, 0])]
    else:
        chosen = [draw(indices, np.random.RandomState(seed)) for seed in range(5)]
    actions = [discretizer.decode(index) for index in chosen]
    return {
        "space": of_space(indices),
        "levels": plain(discretizer.levels),
        "decoded": plain(actions),
        "decoded_tensor": plain(discretizer.decode(_tensors(chosen[0]))),
        "encoded": plain([discretizer.encode(action) for action in actions]),
    }


def of_sampler(sampler):
    """The actions that it places, sorted, since k-means may number its clusters either way."""
    discretizer = gs.ActionDiscretizer(ACTIONS["box"](), 4, sampler=sampler)
    return np.unique(discretizer.decode(np.arange(discretizer.space.n)), axis=0)


def of_preprocessor(preprocessor, name):
    return plain(preprocessor(make(name).reset()[0]))


def shown_to_model(model, steps=4):
    return shown_by_vec_env(model.get_env(), steps)


def shown_by_vec_env(env, steps=4):
    """A batch of what a ``VecEnv`` of one row shows, for fixed actions."""
    random = np.random.RandomState(0)
    env.seed(0)
    shown = [plain(env.reset())]
    for _ in range(steps - 1):
        observation, *_ = _step(env, lambda: np.array([draw(env.action_space, random)]))
        shown.append(plain(observation))
    return cases.joined(shown)


def of_extractor(extractor, observations, space, normalize_images=False):
    with torch.no_grad():
        prepared = preprocess_obs(_tensors(observations), space, normalize_images)
        return extractor.eval()(prepared).numpy()


def of_policy_kwargs(policy_kwargs, env):
    """The features of a model that was saved with these arguments and with fixed weights."""
    options = {**copy.deepcopy(policy_kwargs), "net_arch": [], "ortho_init": False}
    model = PPO(
        "MultiInputPolicy", env, n_steps=2, batch_size=2, policy_kwargs=options, device="cpu"
    )
    extractor = model.policy.features_extractor
    set_weights(extractor)
    return of_extractor(extractor, shown_to_model(model, 2), model.observation_space)


def of_model(model, observations):
    """Its actions, its values, and the features of actor, critics and targets."""
    policy = model.policy
    actions, _ = model.predict(observations, deterministic=True)
    tensors = _tensors(observations)
    with torch.no_grad():
        if isinstance(model, DQN):
            values = policy.q_net(tensors), policy.q_net_target(tensors)
        elif isinstance(model, SAC):
            scaled = torch.tensor(policy.scale_action(actions))
            values = policy.critic(tensors, scaled), policy.critic_target(tensors, scaled)
        else:
            values = policy.evaluate_actions(tensors, torch.tensor(actions))
    features = _features(policy, observations)
    return {"actions": actions, "values": plain(values), "features": features}


def of_policy(policy, observations):
    """Its actions, and the features of all its extractors."""
    actions, _ = policy.predict(observations, deterministic=True)
    return {"actions": actions, "features": _features(policy, observations)}


def _features(policy, observations):
    return {
        name: of_extractor(module, observations, policy.observation_space, policy.normalize_images)
        for name, module in policy.named_modules()
        if isinstance(module, sb3.SpecFeaturesExtractor)
    }


def of_agent(agent, case, deterministic=True):
    """Its spaces, and its actions in the bare environment over more than one episode."""
    env = case.make_env()
    bare = (env.envs[0] if hasattr(env, "envs") else env).unwrapped
    actions, has_ended = [], True
    for _ in range(10):
        if has_ended:
            observation, _ = bare.reset()
            agent.reset()
        mask = bare.legal() if hasattr(bare, "legal") else None
        actions.append(agent(observation, mask, deterministic=deterministic))
        observation, _, has_ended, _, _ = bare.step(actions[-1])
    both = [of_space(agent.observation_space), of_space(agent.action_space)]
    return {"spaces": both, "actions": plain(actions)}


def of_playing_agent(agent):
    """Its actions in an episode that it has already begun."""
    random = np.random.RandomState(0)
    mask = (np.int8([1, 0, 1]), None) if isinstance(agent.action_space, spaces.OneOf) else None
    return plain([agent(draw(agent.observation_space, random), mask) for _ in range(3)])


def of_replay_buffer(buffer):
    """Its transitions, and what its spaces still tell."""
    pair = buffer.observation_space, buffer.action_space
    arrays = buffer.observations, buffer.next_observations, buffer.actions, buffer.rewards
    return {"size": buffer.size(), "arrays": plain(arrays), **of_adapted_spaces(pair)}


def of_vec_normalize(env):
    """What it shows as it goes on learning, and how ``policy_kwargs`` reads it."""
    return {
        "observations": shown_by_vec_env(env),
        "policy_kwargs": sb3.policy_kwargs(env)["features_extractor_kwargs"],
    }


def shown_in_own_loop(name):
    env = cases.OWN_LOOPS[name]()
    return stacked(env.observation_space, [env.reset()[0] for _ in range(4)])


def of_networks(networks, name):
    """The features of an encoder, and what its head makes of them."""
    (encoder, head), observations = networks, shown_in_own_loop(name)
    with torch.no_grad():
        features, embeddings = encoder.with_embeddings(observations)
        distribution = head(features, observations, embeddings)
        return plain([features, distribution.mode, distribution.log_prob(distribution.mode)])


def of_conversion(conversion, name):
    """What it makes of two bare observations, and of two actions in either direction."""
    env, random = cases.OWN_LOOPS[name](), np.random.RandomState(0)
    space = env.unwrapped.observation_space
    rows = [draw(space, random) for _ in range(2)]
    observations = stacked(space, rows)
    bare = conversion.decode_actions(np.stack([draw(env.action_space, random) for _ in rows]))
    return plain(
        [conversion.encode_observations(observations), bare, conversion.encode_actions(bare)]
    )


def of_recorded_data(conversion, observations, actions, mask):
    """What a conversion makes of an episode, in each direction that it has."""
    bare = conversion.decode_actions(actions, mask)
    results = {"decoded": bare}
    for method, values in (("encode_observations", observations), ("encode_actions", bare)):
        with contextlib.suppress(TypeError):  # Some wrappers have no inverse, or show past actions.
            results[method] = getattr(conversion, method)(values, mask)
    return plain(results)


def train(model, case):
    """A few steps, with at least two rollouts and one update."""
    callback = sb3.UpdateScalerCallback() if case.learns_scaler else None
    model.learn(8, callback=callback, reset_num_timesteps=False)


def of_learnt_scaler(model):
    """The statistics that ``get_scaler`` shows. The environment makes them, not the actions."""
    return _standard_statistics(sb3.get_scaler(model))


def _standard_statistics(scaler):
    if isinstance(scaler, gs.DictObservationScaler):
        return {key: _standard_statistics(part) for key, part in scaler.observation_scalers.items()}
    if isinstance(scaler, gs.TupleObservationScaler):
        return [_standard_statistics(part) for part in scaler.observation_scalers]
    if isinstance(scaler, gs.SequenceObservationScaler):
        return _standard_statistics(scaler["element"])
    if isinstance(scaler, gs.GraphObservationScaler):
        return _standard_statistics(scaler["nodes"])
    if isinstance(scaler, gs.StandardObservationScaler):
        return plain([scaler.mean, scaler.std, scaler.count])
    return scaler.get_type()
