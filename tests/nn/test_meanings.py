"""The tags "id", "angle" and "nullable", from ``tags=`` to the features."""

import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Sequence
from gymnasium.wrappers import FlattenObservation, FrameStackObservation, NormalizeObservation

import gym_specs as gs
from gym_specs import nn
from gym_specs._arrays import stack_rows
from tests.helpers import SpaceEnv
from tests.tables import IN_ROWS, TAGS, rows, table, table_space

NAN = math.nan


def encoder_of(space, tags, *args, **options):
    return nn.Encoder(gs.adapt(SpaceEnv(space), tags), *args, **options)


def test_preprocessing_gives_ids_sines_and_flags():
    spec = gs.from_space(table_space(), TAGS)
    row = {"product": 12, "stores": [-1, 30], "heading": math.pi / 2, "lab": [NAN, 2, 3]}
    result = gs.preprocess_obs(row, spec)
    assert (result["product"].tolist(), result["stores"].tolist()) == (2, [0, 31])
    assert result["stores"].dtype is torch.int64
    assert result["heading"].tolist() == pytest.approx([1, 0], abs=1e-6)
    assert result["lab"].tolist() == [0, 2, 3, 1, 0, 0]
    assert gs.get_flattened_obs_dim(spec) == 1 + 2 + 2 + 6
    assert gs.get_obs_shape(spec)["lab"] == (3,)
    with pytest.raises(ValueError, match=r"At 'stores'.*got 31"):
        gs.preprocess_obs({**row, "stores": [0, 31]}, spec)


def test_preprocessing_reaches_into_elements_and_sees_a_new_tag():
    sequence = gs.from_space(Sequence(Box(-4, 4, (1,)), stack=True), "angle")
    assert gs.preprocess_obs(np.zeros((2, 1)), sequence).tolist() == [[0, 1], [0, 1]]
    spec = gs.Categorical(3)
    assert gs.preprocess_obs(2, spec).tolist() == [0, 0, 1]
    spec.metadata.add("id")
    assert gs.preprocess_obs(2, spec).tolist() == 2


@pytest.mark.parametrize(
    ("space", "tags", "message"),
    [
        (Box(0, 1, (2,)), "id", "Only a Discrete, a MultiDiscrete or a Box of integers can be ID"),
        (Discrete(3), "angle", "Only a Box of floats can be ANGLE"),
        (Box(0, 9, (2,), int), "nullable", "Only a Box of floats can be NULLABLE"),
        (Box(0, 2**24, (2,), int), "id", "An ID needs bounds below 16,777,216"),
        (Box(0, 1, (2,)), ["angle", "nullable"], "exclude each other"),
    ],
)
def test_a_tag_that_cannot_hold_is_refused(space, tags, message):
    with pytest.raises(ValueError, match=f"At 'x'.*{message}"):
        gs.adapt(SpaceEnv(Dict(x=space)), {"x": tags})


def test_ids_get_one_row_each_and_no_one_hot():
    env = gs.adapt(SpaceEnv(MultiDiscrete([50, 7, 50], start=[1, 0, 0])), "id")
    assert env.observation_space == Box(0, np.array([49, 6, 49]), (3,), np.int64)
    encoder = nn.Encoder(env, "standard")
    (weight,) = encoder.parameters()
    assert weight.shape == (57, 16)
    torch.testing.assert_close(encoder([[4, 4, 49]])[0], weight[[11, 4, 56]].flatten())
    with pytest.raises(ValueError, match="got 7"):  # Else it would be another table's first row.
        encoder([[0, 7, 0]])


def test_a_tag_for_the_network_alone_cannot_stop_a_one_hot():
    with pytest.raises(ValueError, match='Give the tag "id" to sb3.adapt'):
        nn.Encoder(SpaceEnv(Discrete(9)), tags="id")


def test_a_full_turn_changes_no_feature():
    encoder = encoder_of(Box(-7, 7, (2,)), "angle", "standard")
    features = encoder(np.array([[0.5, -1], [0.5 - 2 * math.pi, 2 * math.pi - 1]]))
    expected = [math.sin(0.5), math.sin(-1), math.cos(0.5), math.cos(-1)]
    assert features.tolist() == [pytest.approx(expected, abs=1e-6)] * 2


def test_a_gap_is_zero_after_scaling_and_counts_in_no_statistic():
    encoder = encoder_of(Box(-np.inf, np.inf, (2,)), "nullable", "auto", check_finite=True)
    encoder.update_scaler(np.array([[10, NAN], [30, 5], [NAN, 7]]))
    assert encoder(np.array([[NAN, 7.0]]))[0].tolist() == pytest.approx([0, 1, 1, 0], abs=2e-3)
    for refusing in (encoder, encoder.update_scaler):
        with pytest.raises(ValueError, match="got inf"):
            refusing(np.array([[np.inf, NAN]]))


def test_a_gap_reaches_no_gradient():
    encoder = encoder_of(Box(-np.inf, np.inf, (2,)), "nullable", "symlog")
    encoder.update_scaler(np.array([[10, NAN], [30, 5], [NAN, 7]]))
    seen = torch.tensor([[NAN, 7.0]], requires_grad=True)
    encoder(seen).sum().backward()
    assert (seen.grad[0, 0], seen.grad[0, 1] > 0) == (0, True)


def test_elements_and_nodes_have_meanings_too():
    env = gs.adapt(rows(), IN_ROWS, max_length=30)
    encoder = nn.Encoder(env, "standard")
    batch = stack_rows([env.reset(seed=seed)[0] for seed in range(8)])
    encoder.update_scaler(batch)
    present = batch["items/elements/lab"][batch["items/mask"]]
    scaler = next(m for m in encoder.scaler.modules() if hasattr(m, "present"))
    np.testing.assert_allclose(scaler.mean, np.nanmean(present, 0), rtol=1e-6)
    tables = [m.num_embeddings for m in encoder.modules() if isinstance(m, torch.nn.Embedding)]
    assert tables == [7, 2000]
    features = encoder(batch)
    turned = {**batch, "items/elements/turn": batch["items/elements/turn"] + 2 * math.pi}
    torch.testing.assert_close(encoder(turned), features, atol=1e-4, rtol=0)
    features.sum().backward()
    assert all(weight.grad.isfinite().all() for weight in encoder.parameters())


def test_a_stack_of_frames_keeps_the_meanings():
    env = FrameStackObservation(gs.adapt(table(), TAGS), 2)
    assert nn.Encoder(env).features_dim == 2 * (16 + 32 + 2 + 6)


@pytest.mark.parametrize("wrapper", [NormalizeObservation, FlattenObservation])
@pytest.mark.parametrize("tag", ["angle", "nullable"])
def test_a_wrapper_that_spoils_a_meaning_is_refused(wrapper, tag):
    env = wrapper(gs.TagObservation(gym.make("Pendulum-v1"), tag))
    with pytest.raises(ValueError, match=f"{wrapper.__name__} changes .* tagged {tag.upper()}"):
        nn.Encoder(env)
    assert nn.Encoder(env, tags="state").features_dim == 3


def test_a_part_that_is_called_like_a_new_tag_is_still_that_part():
    space = Sequence(Dict(angle=Box(0, 9, (1,)), id=Box(0, 9, (1,))))
    scaler = gs.scaler_for(space, overrides={"angle": "quantile"}, elements=True)
    assert gs.QuantileObservationScaler in map(type, scaler.modules())
    env = gs.adapt(SpaceEnv(Dict(id=Dict(a=Box(0, 1, (2,))))))

    class Whole(torch.nn.Module):
        def forward(self, members):
            return members["a"][:, :1]

    assert nn.Encoder(env, encoders={"id": lambda spec: Whole()}).features_dim == 1


def test_a_factory_for_a_tag_gets_only_that_meaning():
    factories = {"id": lambda spec: torch.nn.EmbeddingBag(5000, 3)}
    env = gs.adapt(table(), TAGS)
    assert nn.Encoder(env, encoders=factories).features_dim == 3 + 3 + 2 + 6
