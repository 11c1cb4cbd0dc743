import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from torch import nn

import gym_specs as gs
from gym_specs import _tree, sb3
from gym_specs._arrays import broadcast_mask
from gym_specs.nn._inputs._padded import StructureInput
from gym_specs.pipeline.padding._form import present
from tests.helpers import SpaceEnv
from tests.strategies import examples
from tests.varying import (
    GRAPH,
    JOBS,
    ROW,
    Replay,
    graph_of,
    observations_of,
    shown,
    small_ppo,
    varying_spaces,
)

pytestmark = pytest.mark.filterwarnings("ignore:observation.*Say which")


def extractor_for(space, max_length, **options):
    env = sb3.adapt(SpaceEnv(space), max_length=max_length)
    torch.manual_seed(0)
    kwargs = sb3.policy_kwargs(env, **options)["features_extractor_kwargs"]
    return env, sb3.SpecFeaturesExtractor(env.observation_space, **kwargs)


def batch_of(env, *values):
    rows = [shown(env, value) for value in values]
    batch = {key: torch.as_tensor(np.stack([row[key] for row in rows])) for key in rows[0]}
    return preprocess_obs(batch, env.observation_space, normalize_images=False)


def features(space, max_length, *values):
    env, extractor = extractor_for(space, max_length)
    return extractor(batch_of(env, *values))


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def doubled(max_length):
    if isinstance(max_length, dict):
        return {key: doubled(entry) for key, entry in max_length.items()}
    return None if max_length is None else (2 * np.array(max_length)).tolist()


@examples(15)
@given(varying_spaces)
def test_neither_the_content_nor_the_length_of_padding_reaches_features_or_gradients(space):
    values, max_length = observations_of(space, 2)
    env, extractor = extractor_for(space, doubled(max_length))
    batch = batch_of(env, *values)
    expected = extractor(batch)
    assert_close(features(space, max_length, *values), expected)
    spoiled = dict(batch)
    for _, source in _tree.leaves(tuple(value.feed for value in extractor._padded)):
        if source._gates:
            x = batch[source.path[0]]
            keep = present(batch, source._gates)
            if not isinstance(source, StructureInput):
                x = x.reshape(*keep.shape, -1)
            spoiled[source.path[0]] = torch.where(broadcast_mask(keep, x), x, torch.nan)
    result = extractor(spoiled)
    assert torch.equal(result, expected)
    if result.requires_grad:
        result.sum().backward()
        assert all(p.grad is None or p.grad.isfinite().all() for p in extractor.parameters())


@examples(10)
@given(space=varying_spaces, algorithm=st.sampled_from([PPO, DQN, SAC]))
def test_drawn_spaces_train_save_and_load(space, algorithm, tmp_path_factory):
    values, max_length = observations_of(space, 3)
    action = spaces.Box(-1, 1) if algorithm is SAC else None
    env = sb3.adapt(Replay(space, values, action), max_length=max_length)
    kwargs = {**sb3.policy_kwargs(env), "net_arch": [4]}
    options = {"n_steps": 4, "n_epochs": 1} if algorithm is PPO else {"learning_starts": 3}
    options |= {} if algorithm is PPO else {"buffer_size": 8}
    model = algorithm("MultiInputPolicy", env, batch_size=4, policy_kwargs=kwargs, **options)
    path = tmp_path_factory.mktemp("models") / "model.zip"
    model.learn(4).save(path)
    loaded = algorithm.load(path)
    batch = {key: x.to(model.device) for key, x in batch_of(env, *values).items()}
    modules = zip(model.policy.modules(), loaded.policy.modules(), strict=True)
    for before, after in modules:
        if isinstance(before, sb3.SpecFeaturesExtractor):
            assert torch.equal(before(batch), after(batch))  # Neither holds a NaN.


@examples(10)
@given(st.integers(2, 6), st.integers(1, 9), st.integers(0, 99))
def test_a_graph_is_the_same_in_any_order_and_not_with_another_edge(nodes, edges, seed):
    rng = np.random.default_rng(seed)
    x, e = rng.normal(size=(nodes, 2)), rng.normal(size=(edges, 1))
    links = rng.integers(nodes, size=(edges, 2))
    links[0] = 0, 1
    order, edge_order = rng.permutation(nodes), rng.permutation(edges)
    graphs = [
        graph_of(x, links, e),
        graph_of(x[order], order.argsort()[links][edge_order], e[edge_order]),
        graph_of(x, [*links, [1, 0]], [*e, [0]]),
        graph_of(x, [[1, 0], *links[1:]], e),
        graph_of(x, links, [e[0] + 1, *e[1:]]),
    ]
    original, reordered, *others = features(GRAPH, (6, 10), *graphs)
    assert_close(reordered, original)
    assert all((other - original).abs().max() > 1e-3 for other in others)


def test_messages_go_both_ways_and_stay_in_their_graph():
    env, extractor = extractor_for(GRAPH, 3)
    nodes = [[0, 0], [0, 0], [0, 0]], [[5, 5], [0, 0], [0, 0]], [[0, 0], [5, 5], [0, 0]]
    graphs = [graph_of(x, [[0, 1]]) for x in nodes]
    ((_, (plain, start_changed, end_changed)),) = extractor._encode(batch_of(env, *graphs))
    assert (start_changed[1] - plain[1]).abs().max() > 0.01
    assert (end_changed[0] - plain[0]).abs().max() > 0.01
    assert_close(start_changed[2], plain[2])
    assert_close(extractor(batch_of(env, *graphs))[2], extractor(batch_of(env, graphs[2]))[0])


@examples(10)
@given(st.integers(2, 6), st.integers(0, 99))
def test_the_order_of_a_sequence_matters(length, seed):
    rows = tuple(np.random.default_rng(seed).normal(size=(length, 2)))
    forwards, backwards = features(JOBS, 6, rows, rows[::-1])
    assert (forwards - backwards).abs().max() > 1e-4


def test_a_one_of_gives_its_branch_and_the_active_features():
    space = spaces.OneOf([spaces.Discrete(2, start=4), spaces.Box(3, 9, ()), spaces.Dict({})])
    assert features(space, None, (0, 5), (1, 7.0), (2, {})).tolist() == [
        [1, 0, 0, 0, 1, 0, 0],
        [0, 1, 0, 0, 0, 7, 0],
        [0, 0, 1, 0, 0, 0, 1],
    ]


@pytest.mark.parametrize(
    ("space", "values"),
    [
        (JOBS, [()]),
        (JOBS, [(), ([1, 2],)]),
        (GRAPH, [graph_of([[1, 2]])]),
        (GRAPH, [graph_of(np.zeros((0, 2)))]),
        (spaces.Sequence(spaces.Sequence(spaces.Text(2))), [(), ((),)]),
    ],
)
def test_nothing_gives_finite_features_and_gradients(space, values):
    env, extractor = extractor_for(space, 3)
    result = extractor(batch_of(env, *values))
    result.square().sum().backward()
    assert result.isfinite().all()
    assert all(weight.grad.isfinite().all() for weight in extractor.parameters())


class Spy(nn.Module):
    """Keeps what it was made for and last given, and gives one feature."""

    def __init__(self, spec):
        super().__init__()
        self.spec, self.weight = spec, nn.Parameter(torch.ones(1))

    def forward(self, x):
        self.seen = x
        first = next(leaf for _, leaf in _tree.leaves(x) if leaf is not None)
        return self.weight.expand(len(first), 1)


def spies(extractor):
    return [module for module in extractor.modules() if isinstance(module, Spy)]


def as_lists(tree):
    return _tree.build(lambda _, x: None if x is None else x.tolist(), tree)


def test_an_encoder_gets_the_subtree_with_its_masks():
    space = spaces.Graph(spaces.Discrete(2), spaces.Box(3, 9))
    env, extractor = extractor_for(space, (3, 2), encoders={"": Spy})
    extractor(batch_of(env, spaces.GraphInstance(np.array([1, 0]), np.array([[4]]), [[1, 0]])))
    (spy,) = spies(extractor)
    assert as_lists(spy.seen) == {
        "nodes": [[[0, 1], [1, 0], [0, 0]]],
        "node_mask": [[True, True, False]],
        "edges": [[[4], [0]]],
        "edge_links": [[[1, 0], [0, 0]]],
        "edge_mask": [[True, False]],
    }
    assert (spy.seen["edge_links"].dtype, spy.seen["edge_mask"].dtype) == (torch.int64, torch.bool)
    assert all(spy.spec[key].shape == x.shape[1:] for key, x in spy.seen.items())


def test_an_encoder_gets_a_container_in_the_environments_nesting():
    arm = spaces.Tuple([ROW, spaces.Discrete(2), spaces.Dict(jobs=JOBS)])
    env = sb3.adapt(SpaceEnv(spaces.Dict(arm=arm, z=ROW)), drop="arm/0", max_length=2)
    extractor = small_ppo(env, encoders={"arm": Spy}).policy.features_extractor.cpu()
    result = extractor(batch_of(env, {"arm": ([0, 0], 1, {"jobs": ([1, 2],)}), "z": [8, 9]}))
    assert result.tolist() == [[1, 8, 9]]
    jobs = {"elements": [[[1, 2], [0, 0]]], "mask": [[True, False]]}
    assert as_lists(spies(extractor)[0].seen) == (None, [[0, 1]], {"jobs": jobs})


def test_a_container_that_is_called_like_a_tag_needs_a_path():
    space = spaces.Dict(state=spaces.Dict(a=ROW, b=ROW), z=ROW)
    assert len(spies(extractor_for(space, None, encoders={"state": Spy})[1])) == 3
    assert len(spies(extractor_for(space, None, encoders={("state",): Spy})[1])) == 1


CARS = spaces.Dict(
    cars=spaces.Sequence(spaces.Dict(view=spaces.Box(0, 255, (4, 5, 3), np.uint8), speed=ROW))
)
CAR = {"view": np.full((4, 5, 3), 51, np.uint8), "speed": [1, 2]}


@pytest.mark.parametrize("key", ["pixels", "cars/view", ("cars", "elements", "view")])
def test_an_encoder_inside_elements_gets_the_real_rows(key):
    env, extractor = extractor_for(CARS, 4, encoders={key: Spy})
    extractor(batch_of(env, {"cars": (CAR,)}, {"cars": (CAR, CAR)}))
    assert_close(spies(extractor)[0].seen, torch.full((3, 3, 4, 5), 0.2))


def test_padding_stays_out_of_an_adapters_statistics():
    env, extractor = extractor_for(
        CARS, 4, adapters={"cars/speed": lambda _: nn.BatchNorm1d(2, momentum=1)}
    )
    extractor(batch_of(env, {"cars": (CAR, {**CAR, "speed": [3, 6]})}))
    assert extractor.adapter("cars/speed").running_mean.tolist() == [2, 4]


@pytest.mark.parametrize("cars", [(), (CAR,)])
def test_fewer_than_two_rows_change_no_statistics(cars):
    def adapter(_):
        return nn.Sequential(nn.BatchNorm1d(2), nn.Dropout())

    env, extractor = extractor_for(CARS, 4, adapters={"cars/speed": adapter})
    norm, frozen = extractor.adapter("cars/speed")
    frozen.eval()
    assert extractor(batch_of(env, {"cars": cars})).isfinite().all()
    assert (norm.running_mean.tolist(), norm.running_var.tolist()) == ([0, 0], [1, 1])
    assert (norm.training, frozen.training) == (True, False)


def count_cnns(extractor):
    return sum(isinstance(m, nn.Conv2d) and m.in_channels == 3 for m in extractor.modules())


@pytest.mark.parametrize(
    ("space", "key"),
    [
        (CARS, "cars"),
        (CARS, "cars/view"),
        (CARS["cars"], "view"),
        (spaces.OneOf([ROW, CARS["cars"]]), "1/view"),
    ],
)
def test_tags_reach_the_elements(space, key):
    assert count_cnns(extractor_for(space, 2)[1]) == 1
    assert count_cnns(extractor_for(space, 2, tags={key: "state"})[1]) == 0
    env = sb3.adapt(SpaceEnv(space), {key: "state"}, max_length=2)
    assert count_cnns(sb3.SpecFeaturesExtractor(env.observation_space)) == 0
    recorded = env.env._saved_kwargs["tags"]
    assert repr(gs.from_space(space, recorded)) == repr(gs.from_space(space, {key: "state"}))


def test_a_doubtful_element_is_named_by_its_own_path():
    with pytest.warns(UserWarning, match="tags={'cars/view': 'pixels'}"):
        sb3.adapt(SpaceEnv(CARS), max_length=2)


def test_the_default_encoders_take_options():
    encoders = {"": lambda spec: sb3.GraphEncoder(spec, width=8, rounds=5)}
    _, extractor = extractor_for(GRAPH, 3, encoders=encoders)
    assert (extractor.features_dim, len(extractor.encoders[0].rounds)) == (17, 5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"encoders": {"cars": sb3.GraphEncoder}},
            "At 'cars': Expected the spec of a padded Graph",
        ),
        ({"encoders": {"cars": lambda _: nn.Flatten()}}, "At 'cars': The encoder must take"),
        ({"encoders": {"cars": Spy, "cars/view": Spy}}, "another encoder takes whole"),
        ({"encoders": {"cars/wheel": Spy}}, "no path 'cars/wheel'.*'cars/view'"),
        ({"adapters": {"cars": Spy}}, "At 'cars': An adapter takes one tensor"),
    ],
)
def test_bad_factories(options, message):
    with pytest.raises((TypeError, ValueError, KeyError), match=message):
        extractor_for(CARS, 2, **options)


def queue():
    return sb3.adapt(SpaceEnv(spaces.Dict(jobs=JOBS, clock=ROW)), max_length=64)


@pytest.mark.parametrize(
    ("wrap", "message"),
    [
        (lambda: VecNormalize(DummyVecEnv([queue])), r"padding.*norm_obs_keys=\['clock'\]"),
        (lambda: VecFrameStack(DummyVecEnv([queue]), 2), "VecFrameStack stacks frames"),
        (lambda: gym.wrappers.FrameStackObservation(queue(), 2), "FrameStackObservation stacks"),
        (
            lambda: DummyVecEnv([lambda: gym.wrappers.FrameStackObservation(queue(), 2)]),
            "FrameStackObservation stacks",
        ),
        (
            lambda: gym.wrappers.FilterObservation(queue(), ["jobs/elements"]),
            "FilterObservation has .* removed a part",
        ),
        (
            lambda: gs.ScaleObservation(queue(), {"type": "dict", "params": ONLY_ELEMENTS}),
            "ScaleObservation has changed .*'jobs/elements'",
        ),
    ],
)
def test_wrappers_that_would_mix_in_padding_are_refused(wrap, message):
    with pytest.raises(ValueError, match=message):
        sb3.policy_kwargs(wrap())


ONLY_ELEMENTS = {"observation_scalers": {"jobs/elements": "standard"}}


def test_a_wrapper_that_policy_kwargs_did_not_see_is_refused():
    kwargs = sb3.policy_kwargs(queue())
    with pytest.raises(ValueError, match="policy_kwargs saw the shape"):
        PPO("MultiInputPolicy", VecFrameStack(DummyVecEnv([queue]), 2), policy_kwargs=kwargs)
    model = PPO("MultiInputPolicy", VecNormalize(DummyVecEnv([queue])), policy_kwargs=kwargs)
    with pytest.raises(ValueError, match="At 'jobs/mask'.*VecNormalize"):
        model.learn(1)


def test_other_leaves_may_be_normalized_or_added():
    envs = VecNormalize(DummyVecEnv([queue]), norm_obs_keys=["clock"])
    assert small_ppo(envs).learn(8).policy.features_dim == 129 + 2
    made = gym.make(gym.envs.registration.EnvSpec("Net-v0", "tests.varying:graph_env"), 5)
    bare = sb3.adapt(made, max_length=(10, 90))
    timed = gym.wrappers.TimeAwareObservation(bare, flatten=False)
    assert small_ppo(timed).learn(8).policy.features_dim == 65 + 1


def test_the_extractor_alone_finds_the_padded_values():
    env, extractor = extractor_for(CARS, 3)
    torch.manual_seed(0)
    batch = batch_of(env, {"cars": (CAR,)})
    assert torch.equal(sb3.SpecFeaturesExtractor(env.observation_space)(batch), extractor(batch))


FAR = spaces.Box(-np.inf, np.inf, (1,))
MIXED = spaces.Dict(
    shop=spaces.Dict(jobs=spaces.Sequence(spaces.Dict(steps=spaces.Sequence(FAR), id=ROW))),
    net=spaces.Graph(FAR, FAR),
    tool=spaces.OneOf([FAR, spaces.Discrete(2, start=1)]),
)
MIXED_VALUES = [
    {"shop": {"jobs": ()}, "net": graph_of([[10]]), "tool": (1, 2)},
    {
        "shop": {"jobs": ({"steps": ([4.0], [8.0]), "id": [50, 100]},)},
        "net": graph_of([[20], [30]], [[0, 1]], [[7]]),
        "tool": (0, np.float32([5])),
    },
]


def assert_means_are_those_of_the_elements(scaler):
    paths = [
        ("shop", "jobs", "element", "steps", "element"),
        ("net", "nodes"),
        ("net", "edges"),
        ("tool", 0),
    ]
    means = [scaler[path].mean.item() for path in paths]
    assert means == pytest.approx([6, 20, 7, 5])


def mixed():
    env = Replay(MIXED, MIXED_VALUES)
    env.length = 100
    return sb3.adapt(env, max_length=5)


def test_a_policy_learns_the_statistics_of_elements_and_not_of_padding():
    model = small_ppo(mixed(), "auto", encoders={"shop/jobs": Spy})
    model.learn(16, sb3.UpdateScalerCallback())
    assert_means_are_those_of_the_elements(sb3.get_scaler(model))
    extractor = model.policy.features_extractor.eval().cpu()
    extractor(batch_of(mixed(), MIXED_VALUES[1]))
    elements = spies(extractor)[0].seen["elements"]
    assert elements["id"][0, :2].tolist() == [[0.5, 1], [0, 0]]
    assert elements["steps"]["elements"][0, 0, :3, 0].tolist() == pytest.approx(
        [-1, 1, 0], abs=1e-3
    )


@pytest.mark.parametrize(
    "make", [mixed, lambda: DummyVecEnv([mixed]), lambda: gym.vector.SyncVectorEnv([mixed])]
)
def test_a_policys_scaler_fits_on_the_padded_environment(make):
    scaler = sb3.get_scaler(small_ppo(mixed(), "auto"))
    assert_means_are_those_of_the_elements(scaler.fit_with_env(make(), steps=7))


def test_a_bare_sequence_is_scaled_in_a_wrapper_or_in_the_policy_alike():
    space, value = spaces.Sequence(spaces.Box(0, 100)), ([95.0],)
    outside = sb3.adapt(gs.ScaleObservation(SpaceEnv(space), elements=True), max_length=2)
    inside = sb3.adapt(SpaceEnv(space), max_length=2)
    for env, scaler in ((outside, None), (inside, "auto")):
        extractor = small_ppo(env, scaler, encoders={"": Spy}).policy.features_extractor
        extractor(batch_of(env, value))
        assert_close(spies(extractor)[0].seen["elements"], torch.tensor([[[0.9], [0]]]))


def test_a_bare_value_is_scaled_beside_an_action_mask_for_factorized_dqn():
    env = Replay(spaces.Sequence(FAR), [([4.0], [8.0])])
    env.allowed = lambda: np.int8([0, 1])
    env = sb3.adapt(env, max_length=3, mask="allowed", algorithm=sb3.FactorizedDQN)
    kwargs = {**sb3.policy_kwargs(env, "auto", tags="state"), "net_arch": [8]}
    options = {"buffer_size": 16, "learning_starts": 4, "batch_size": 4}
    model = sb3.FactorizedDQN("MultiInputPolicy", env, policy_kwargs=kwargs, **options)
    model.learn(12, sb3.UpdateScalerCallback())
    assert sb3.get_scaler(model)["element"].mean.tolist() == [6]
    assert (model.q_net.features_dim, set(env.unwrapped.actions)) == (129, {1})
