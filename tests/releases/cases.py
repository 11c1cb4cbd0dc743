"""The objects that a release stores, by name. Add entries, and change none."""

import pkgutil
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import torch
from sb3_contrib import MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecExtractDictObs,
    VecFrameStack,
    VecNormalize,
    VecTransposeImage,
)

import gym_specs as gs
from gym_specs import sb3, wrappers
from tests.releases.environments import (
    ACTIONS,
    OBSERVATIONS,
    Masked,
    MaskedInInfo,
    MaskedInObservation,
    Mission,
    SameStepBatch,
    ScriptedGame,
    ScriptedTurns,
    ScriptedVector,
    box,
    doubled,
    draw,
    make,
    renamed,
)

TAGS = {"view/small": "pixels", "grid": "state"}
RECORDED_ACTIONS = np.random.RandomState(0).uniform([-2, 0], [2, 5], (40, 2))


def everything(action="index"):
    return sb3.adapt(make("everything", action), TAGS, drop=["debug"], text_length=20)


def adapted(observation, tags=None, action="index", **options):
    return sb3.adapt(make(observation, action), tags, **options)


def masked(observation, action, **options):
    return sb3.adapt(make(observation, action, Masked), mask="legal", **options)


def selecting():
    return masked("jobs", "job_or_wait", max_length=3, selects="jobs")


def next_step_batch():
    return sb3.adapt(gym.vector.SyncVectorEnv([lambda: make("flat", "mixed")]), algorithm=PPO)


def game_with_state():
    return sb3.adapt_agents(ScriptedGame, 1, state=True, algorithm=PPO)


def same_step_batch():
    return sb3.adapt(SameStepBatch("flat", "mixed", 1), mask="legal")


def bare_next_step_batch():
    envs = gym.vector.SyncVectorEnv([lambda: make("bounded", "box")])
    return sb3.adapt(envs, algorithm=SAC, idle_rows="keep")


def game_with_turns():
    return sb3.adapt_agents(ScriptedTurns, 1, learners="first", others=first_legal_move)


def first_legal_move(observation, mask):
    return np.argmax(mask)


def masked_by_key():
    return sb3.adapt(make("board", kind=MaskedInObservation), mask="action_mask")


def with_own_mask():
    return adapted("own_mask", {"legal": "mask"})


def vectorized(env):
    return DummyVecEnv([lambda: env])


def batch(observation, size, seed):
    """Observations of one of ``OBSERVATIONS``, along a leading axis."""
    space, random = OBSERVATIONS[observation](), np.random.RandomState(seed)
    if isinstance(space, (gym.spaces.Sequence, gym.spaces.Graph, gym.spaces.OneOf)):
        return tuple(draw(space, random) for _ in range(size))
    space = gym.vector.utils.batch_space(space, 1)
    return joined([draw(space, random) for _ in range(size)])


def joined(parts):
    if isinstance(parts[0], dict):
        return {key: joined([part[key] for part in parts]) for key in parts[0]}
    if isinstance(parts[0], tuple):
        return tuple(map(joined, zip(*parts, strict=True)))
    return np.concatenate(parts)


class ModelCase(NamedTuple):
    """A saved model. Without ``policy_kwargs``, it names the extractor and nothing more.

    ``is_corrected`` says that the release's ``policy_kwargs`` was wrong here. Today's may differ,
    and the saved model still keeps its numbers.
    """

    algorithm: type
    make_env: Callable
    policy_kwargs: Callable | None
    learns_scaler: bool = False
    is_corrected: bool = False
    policy: str | type = "MultiInputPolicy"


def _auto(env):
    return sb3.policy_kwargs(env, "auto")


def _small_auto(env):
    return {**_auto(env), "net_arch": [8]}


def _by_column():
    """Stated and not fitted, since the last digit of a fit depends on the processor."""
    mean, std = [[3.2484375, 2.3554687500000004]], [[3.4242211563133234, 3.531009308030558]]
    return gs.StandardObservationScaler(mean, std, shared_axes=(0,), count=80)


def _small_fitted(env):
    scaler = gs.scaler_for(OBSERVATIONS["nested"]()).fit(batch("nested", 20, seed=1))
    return {**sb3.policy_kwargs(env, scaler), "net_arch": [8]}


def _small(env, **options):
    return {**sb3.policy_kwargs(env, **options), "net_arch": [8]}


# One object each, since load compares the arguments.
_OWN_ENCODERS = {"network": "tests.releases.cases:narrow_graph_encoder"}
narrow_graph_encoder = partial(sb3.GraphEncoder, width=4, rounds=1)

MODELS = {
    "ppo": ModelCase(PPO, lambda: everything("indices"), _auto, learns_scaler=True),
    "ppo_unscaled": ModelCase(PPO, lambda: everything("boxes"), sb3.policy_kwargs),
    "sac": ModelCase(
        SAC,
        lambda: everything("boxes"),
        # SAC writes use_sde into the dict that it saves.
        lambda env: {**_small_auto(env), "use_sde": False},
        learns_scaler=True,
    ),
    "dqn": ModelCase(DQN, lambda: everything("start"), _small_auto, learns_scaler=True),
    "dqn_fitted_scaler": ModelCase(
        DQN,
        lambda: sb3.adapt(gs.DiscretizeAction(make("nested", "box"), 3), drop="debug"),
        _small_fitted,
    ),
    "ppo_standard_scaler": ModelCase(
        PPO,
        lambda: adapted("flat", action="indices"),
        lambda env: sb3.policy_kwargs(env, "standard"),
        learns_scaler=True,
    ),
    "ppo_extractor_alone": ModelCase(PPO, everything, None),
    "ppo_stacked_bounds": ModelCase(
        PPO,
        lambda: VecFrameStack(vectorized(gym.make("Pendulum-v1")), 2),
        _small_auto,
        is_corrected=True,
    ),
    "ppo_normalized_dict": ModelCase(
        PPO,
        lambda: VecNormalize(vectorized(adapted("image_and_state", {"camera": "pixels"}))),
        lambda env: {**sb3.policy_kwargs(env), "net_arch": [8]},
        is_corrected=True,
    ),
    "ppo_normalized_image": ModelCase(
        PPO,
        lambda: VecNormalize(vectorized(adapted("channels_last", "pixels"))),
        lambda env: {**sb3.policy_kwargs(env), "net_arch": [8]},
        is_corrected=True,
    ),
    "spec_masked": ModelCase(
        PPO, lambda: masked("nested", "mixed"), _small_auto, True, policy=sb3.SpecPolicy
    ),
    "spec_extractor_alone": ModelCase(
        PPO, lambda: masked("bounded", "start"), None, policy=sb3.SpecPolicy
    ),
    "spec_ordinal": ModelCase(
        PPO,
        lambda: adapted("flat", action="box", algorithm=sb3.FactorizedDQN, num_intervals=5),
        lambda env: {**_small(env, ordinal=True), "share_features_extractor": False},
        policy=sb3.SpecPolicy,
    ),
    "spec_selects": ModelCase(PPO, selecting, _small_auto, True, policy=sb3.SpecPolicy),
    "factorized_dqn": ModelCase(
        sb3.FactorizedDQN,
        lambda: masked("flat", "mixed", algorithm=sb3.FactorizedDQN),
        _small_auto,
        learns_scaler=True,
    ),
    "ppo_padded": ModelCase(
        PPO,
        lambda: adapted("plant", max_length=3),
        lambda env: _small(env, scaler="auto", encoders=_OWN_ENCODERS),
        learns_scaler=True,
    ),
    "sac_scaled_action": ModelCase(
        SAC,
        lambda: sb3.adapt(gs.ScaleAction(make("rows", "box")), algorithm=SAC),
        lambda env: {**_small(env, scaler=_by_column()), "use_sde": False},
    ),
    "spec_idle_critic_only": ModelCase(
        PPO,
        next_step_batch,
        lambda env: _small(env, scaler="auto", critic_only="angle"),
        learns_scaler=True,
        policy=sb3.SpecPolicy,
    ),
    "spec_game_state": ModelCase(PPO, game_with_state, _small, policy=sb3.SpecPolicy),
    "spec_own_mask": ModelCase(PPO, with_own_mask, _small, policy=sb3.SpecPolicy),
    "spec_same_step": ModelCase(PPO, same_step_batch, _small_auto, True, policy=sb3.SpecPolicy),
    "spec_game_turns": ModelCase(PPO, game_with_turns, _small, policy=sb3.SpecPolicy),
    "sac_idle": ModelCase(
        SAC, bare_next_step_batch, lambda env: {**_small_auto(env), "use_sde": False}, True
    ),
}
# Those whose replay buffers are also saved.
REPLAY_BUFFERS = ["factorized_dqn", "dqn_fitted_scaler", "sac_idle"]
# Those whose policies are also pickled whole.
POLICIES = ["spec_masked", "spec_ordinal", "spec_selects", "factorized_dqn", "ppo_padded"]
POLICIES += ["spec_idle_critic_only", "spec_own_mask", "spec_game_state", "sac_idle"]


def _stacked_and_normalized():
    env = gs.DiscretizeAction(make("flat", "box"), 3, sampler="linspace")
    return VecNormalize(VecFrameStack(vectorized(sb3.adapt(env)), 2))


# Models that are stored as agent files.
AGENTS = {
    **{name: MODELS[name] for name in ("spec_selects", "factorized_dqn", "ppo_padded")},
    "stacked": ModelCase(PPO, _stacked_and_normalized, _small),
    "maskable": ModelCase(MaskablePPO, lambda: masked("text", "start"), _small),
    "recurrent": ModelCase(
        RecurrentPPO,
        lambda: gs.ScaleAction(make("bounded", "box")),
        lambda env: {"net_arch": [8], "lstm_hidden_size": 4},
        policy="MlpLstmPolicy",
    ),
    "stochastic": MODELS["spec_masked"],
    "portable": ModelCase(PPO, _stacked_and_normalized, _small),
}
# The options of their export. A portable agent is only an .onnx.
EXPORT_OPTIONS = {"stochastic": {"stochastic": True}, "portable": {"portable": True}}
# Those that are also pickled in the middle of an episode.
PLAYING_AGENTS = ["stacked", "recurrent", "spec_selects"]

# The environments inside a saved VecNormalize, and the keys that it normalizes.
NORMALIZED = {
    "masked": (lambda: vectorized(masked("flat", "mixed")), ["angle", "speed"]),
    "idle": (next_step_batch, ["speed"]),
}

# The environments of the parts without SB3: an encoder, a head and a conversion for each.
OWN_LOOPS = {
    "masked": lambda: masked("nested", "mixed"),
    "selecting": selecting,
    "padded": lambda: adapted("plant", action="box", max_length=3),
    "image": lambda: adapted("camera", {"camera": "pixels"}, "indices"),
    "text": lambda: adapted("mission", action="start", text_length=20),
}


def networks(name):
    env = OWN_LOOPS[name]()
    encoder = gs.nn.Encoder(env, "auto")
    return torch.nn.ModuleList(
        [encoder, gs.nn.ActionHead(env, encoder.features_dim, encoder=encoder)]
    )


def wrapped(env, name, *arguments):
    """Behind another library's wrapper. Only the writer needs that library."""
    return pkgutil.resolve_name(name)(env, *arguments)


def _limited(observation, action="index"):
    return gym.wrappers.TimeLimit(make(observation, action), 20)


def _rescaled():
    env = gym.wrappers.RescaleObservation(make("bounded", "box"), np.float32(0), np.float32(2))
    env = gym.wrappers.RescaleAction(env, np.float32(-1), np.float32(1))
    return gym.wrappers.NormalizeObservation(gym.wrappers.ClipAction(env))


def _flattened():
    env = gym.wrappers.FilterObservation(make("everything"), ["arm", "word", "dials", "flags"])
    return gym.wrappers.FlattenObservation(env)


def _reshaped():
    env = gym.wrappers.ReshapeObservation(make("rows"), (2, 4))
    return gym.wrappers.DtypeObservation(env, np.float64)


def _grey_frames():
    env = gym.wrappers.ResizeObservation(make("small"), (4, 4))
    return gym.wrappers.FrameStackObservation(gym.wrappers.GrayscaleObservation(env), 2)


def _without_velocity():
    env = wrapped(gym.make("Pendulum-v1"), "rl_zoo3.wrappers:MaskVelocityWrapper")
    return wrapped(env, "rl_zoo3.wrappers:ActionSmoothingWrapper", 0.25)


# Stacks of which only the Conversion is stored, with its inputs.
CONVERTED = {
    "mask_by_method": lambda: masked("flat", "mixed"),
    "mask_by_key": masked_by_key,
    "mask_in_one_index": lambda: masked("flat", "mixed", algorithm="DQN"),
    "masked_frames": lambda: VecFrameStack(vectorized(masked("flat", "mixed")), 2),
    "masked_selection": selecting,
    "selection": lambda: adapted("jobs", max_length=3, selects="jobs"),
    "normalized_frames": _stacked_and_normalized,
    "transposed": lambda: VecTransposeImage(
        VecExtractDictObs(vectorized(make("camera")), "camera")
    ),
    "scaled": lambda: gs.ScaleAction(gs.ScaleObservation(make("nested", "boxes"))),
    "rescaled": _rescaled,
    "flattened": _flattened,
    "reshaped": _reshaped,
    "grey_frames": _grey_frames,
    "text_frames": lambda: sb3.adapt(gym.wrappers.FrameStackObservation(make("text"), 2)),
    "time_aware": lambda: gym.wrappers.TimeAwareObservation(_limited("bounded")),
    "time_feature": lambda: wrapped(
        _limited("bounded"), "sb3_contrib.common.wrappers:TimeFeatureWrapper"
    ),
    "history": lambda: wrapped(_limited("bounded", "box"), "rl_zoo3.wrappers:HistoryWrapper"),
    "smoothed": _without_velocity,
    "idle": next_step_batch,
    "game_state": game_with_state,
}

# Stacks on which policy_kwargs was right, and so must give the very same dict.
STACKS = {
    "everything": everything,
    "bare_box": make,
    "flat": lambda: adapted("flat"),
    "odd_keys": lambda: adapted("odd_keys"),
    "nested": lambda: adapted("nested"),
    "dropped_key": lambda: adapted("nested", drop="debug"),
    "dropped_position": lambda: adapted("nested", drop=[("arm", 1), "z"]),
    "adapted_twice": lambda: sb3.adapt(adapted("nested", drop="debug"), drop="z"),
    "scalar": lambda: adapted("scalar"),
    "start": lambda: adapted("start"),
    "text": lambda: adapted("text"),
    "mission": lambda: adapted("mission"),
    "channels_last": lambda: adapted("channels_last"),
    "channels_last_unadapted": lambda: make("channels_last"),
    "channels_first": lambda: adapted("channels_first"),
    "almost_large": lambda: adapted("almost_large", "pixels"),
    "planes": lambda: adapted("planes", "pixels"),
    "planes_read_last": lambda: adapted("planes", "pixels_last"),
    "gray": lambda: adapted("gray", "pixels"),
    "depth": lambda: adapted("depth", "pixels"),
    "grid": lambda: adapted("small", "state"),
    "scaled_inside": lambda: sb3.adapt(
        gs.ScaleObservation(gs.TagObservation(make("camera"), {"camera": "pixels"}))
    ),
    "scaled_outside": lambda: gs.ScaleObservation(adapted("camera", {"camera": "pixels"})),
    "nested_scaled_outside": lambda: gs.ScaleObservation(adapted("nested", drop="debug")),
    "mapped_leaf": lambda: gs.MapObservation(adapted("nested"), doubled, key="arm/1"),
    "mapped_renamed": lambda: gs.MapObservation(adapted("nested"), renamed),
    "tagged_outside": lambda: gs.TagObservation(adapted("nested"), {"z": "action"}),
    "tagged_image_outside": lambda: gs.TagObservation(adapted("gray", "state"), "pixels"),
    "vec": lambda: vectorized(everything()),
    "vec_transposed": lambda: VecTransposeImage(vectorized(make("channels_last"))),
    "vec_transposed_dict": lambda: VecTransposeImage(vectorized(make("image_and_state"))),
    "vec_stacked": lambda: VecFrameStack(vectorized(adapted("channels_last")), 2),
    "vec_stacked_unadapted": lambda: VecFrameStack(vectorized(make("channels_last")), 2),
    "vec_stacked_dict": lambda: VecFrameStack(
        vectorized(adapted("two_images", {"first": "pixels"})), 2
    ),
    "vec_stacked_gray": lambda: VecFrameStack(vectorized(adapted("gray", "pixels")), 2),
    "vec_stacked_transposed": lambda: VecTransposeImage(
        VecFrameStack(vectorized(make("channels_last")), 2)
    ),
    "masked": lambda: masked("bounded", "mixed"),
    "masked_vec_stacked": lambda: VecFrameStack(vectorized(masked("flat", "mixed")), 2),
    "padded": lambda: adapted("plant", max_length=3),
    "padded_bare": lambda: adapted("cars", max_length=4),
    "selecting": selecting,
}

# Those whose spaces are pickled without their wrappers.
ADAPTED = {
    "indices": lambda: everything("indices"),
    "boxes": lambda: adapted("nested", action="boxes", drop=[("arm", 1)]),
    "planes": lambda: adapted("planes", "pixels", action="start"),
    "selecting": selecting,
    "one_index": lambda: masked("flat", "mixed", algorithm="DQN"),
}

WRAPPERS = {
    "adapt": lambda: everything("indices"),
    "adapt_goals": lambda: adapted("goals"),
    "adapt_planes": lambda: adapted("planes", "pixels"),
    "flatten_keys": lambda: wrappers.FlattenKeys(make("nested"), [("arm", 1), "debug"]),
    "flatten_indices": lambda: wrappers.FlattenIndices(make("start")),
    "unsqueeze_scalars": lambda: wrappers.UnsqueezeScalars(make("scalar")),
    "encode_text": lambda: wrappers.EncodeText(make("text")),
    "encode_bytes": lambda: wrappers.EncodeText(make("mission"), 20),
    "arrange_images": lambda: wrappers.ArrangeImages(make("small")),
    "flatten_indices_action": lambda: wrappers.FlattenAction(make(action="indices")),
    "flatten_boxes_action": lambda: wrappers.FlattenAction(make(action="boxes")),
    "flatten_start_action": lambda: wrappers.FlattenAction(make(action="start")),
    "discretize": lambda: gs.DiscretizeAction(make(action="box")),
    "discretize_each": lambda: gs.DiscretizeAction(
        make(action="box"), [3, 5], True, sampler="mu_law"
    ),
    "discretize_random": lambda: gs.DiscretizeAction(make(action="box"), 4, sampler="random"),
    "discretize_key": lambda: gs.DiscretizeAction(
        make(action="mixed"), 5, sampler="linspace", action_key="steer", out_action_key="wheel"
    ),
    "discretize_codebook": lambda: gs.DiscretizeAction(
        make(action="box"), sampler=gs.CodebookSampler(RECORDED_ACTIONS[:5])
    ),
    "scale_auto": lambda: gs.ScaleObservation(make("camera")),
    "scale_varying": lambda: gs.ScaleObservation(make("varying")),
    "scale_standard": lambda: gs.ScaleObservation(make("nested"), "standard"),
    "scale_fitted": lambda: gs.ScaleObservation(make("unbounded"), fitted("quantile")),
    "scale_resumed": lambda: gs.ScaleObservation(
        make("unbounded"), fitted("standard"), update=True
    ),
    "scale_to_tensors": lambda: gs.ScaleObservation(make(), device="cpu"),
    "map": lambda: gs.MapObservation(make("nested"), "tests.releases.environments:doubled", "z"),
    "tag": lambda: gs.TagObservation(make("camera"), {"camera": "state"}),
    "registered_id": lambda: gym.make(
        "gym_specs/DiscretePendulum-v1", num_intervals=5, sampler="linspace", scaler="auto"
    ),
    "pack_any": lambda: wrappers.PackAction(make(action="mixed")),
    "pack_box": lambda: wrappers.PackAction(make(action="boxes"), "box"),
    "pack_branches": lambda: wrappers.PackAction(make(action="job_or_wait"), "box"),
    "pack_discrete": lambda: wrappers.PackAction(make(action="mixed"), "discrete", num_intervals=4),
    "pack_levels": lambda: wrappers.PackAction(
        make(action="box"), "multi_discrete", num_intervals=[3, 5]
    ),
    "read_mask": lambda: wrappers.ReadMask(make(action="mixed", kind=Masked), "legal"),
    "observe_mask": lambda: masked("bounded", "start"),
    "observe_mask_scores": lambda: masked("flat", "mixed"),
    "pad": lambda: wrappers.PadObservation(make("plant"), {"network": (3, 4), "words": 3}),
    "select_elements": lambda: wrappers.SelectElements(
        wrappers.PadObservation(make("jobs"), 3), "jobs"
    ),
    "adapt_selecting": selecting,
    "scale_action": lambda: gs.ScaleAction(make(action="boxes")),
    "scale_action_fitted": lambda: gs.ScaleAction(
        make(action="box"), gs.QuantileObservationScaler().fit(RECORDED_ACTIONS)
    ),
    "scale_elements": lambda: gs.ScaleObservation(make("plant"), elements=True),
    "scale_shared_axes": lambda: gs.ScaleObservation(
        make("rows"), gs.StandardObservationScaler(shared_axes=0)
    ),
}
# These have no env.spec.
VECTOR_WRAPPERS = {
    "vector_discretize": lambda: wrappers.vector.DiscretizeAction(ScriptedVector(), 4),
    "vector_scale": lambda: wrappers.vector.ScaleObservation(ScriptedVector()),
    "vector_scale_action": lambda: wrappers.vector.ScaleAction(ScriptedVector()),
    "adapt_batch": lambda: gs.adapt(ScriptedVector(), algorithm="DQN", autoreset="next_step"),
}


class Softened(gs.StandardObservationScaler):
    """A user's subclass of a built-in scaler."""

    def transform(self, x):
        return torch.tanh(super().transform(x))


def _selecting_batch():
    return gs.adapt(SameStepBatch("jobs", "index", 2), mask="legal", max_length=3, selects="jobs")


def _scaled_batch():
    env = gs.adapt(SameStepBatch("nested", "mixed", 2), mask="legal")
    return wrappers.vector.ScaleObservation(env, "standard")


# Pickled in the middle of an episode, which goes on without a reset.
RUNNING = {
    "mask_by_method": lambda: masked("flat", "mixed"),
    "mask_by_key": masked_by_key,
    "mask_in_info": lambda: gs.adapt(make("flat", "start", MaskedInInfo), mask="allowed"),
    "mask_in_one_index": lambda: masked("flat", "mixed", algorithm="DQN"),
    "masked_selection": selecting,
    "selection": lambda: adapted("jobs", max_length=3, selects="jobs"),
    "min_max": lambda: gs.ScaleObservation(make("unbounded"), fitted("min_max"), update=True),
    "quantile": lambda: gs.ScaleObservation(make("unbounded"), fitted("quantile"), update=True),
    "subclass": lambda: gs.ScaleObservation(make("unbounded"), Softened()),
    "scaled_outside_mask": lambda: gs.ScaleObservation(masked("flat", "mixed"), "standard"),
    "selecting_batch": _selecting_batch,
    "scaled_batch": _scaled_batch,
}


class ScalerCase(NamedTuple):
    """A scaler for one of ``OBSERVATIONS``, fitted on ``size`` of them."""

    observation: str
    make_blank: Callable
    size: int = 0


_LEROBOT_RANGE = {"type": "lerobot_range", "params": {"minimum": [0, 1, 2], "maximum": [4, 1, 6]}}


def _of_elements(observation):
    return gs.scaler_for(OBSERVATIONS[observation](), elements=True)


SCALERS = {
    "identity": ScalerCase("unbounded", gs.IdentityObservationScaler),
    "pixel": ScalerCase("small", gs.PixelObservationScaler),
    "pixel_depth": ScalerCase("depth", lambda: gs.PixelObservationScaler(4, clip=0.9)),
    "min_max": ScalerCase("unbounded", gs.MinMaxObservationScaler, 20),
    "min_max_given": ScalerCase("unbounded", lambda: gs.MinMaxObservationScaler(-2, 6, clip=1)),
    "standard": ScalerCase("unbounded", gs.StandardObservationScaler, 20),
    "standard_given": ScalerCase(
        "unbounded", lambda: gs.StandardObservationScaler([1, 2, 3], [2, 1, 4], 0.1, clip=2)
    ),
    "standard_unbuilt": ScalerCase("unbounded", gs.StandardObservationScaler),
    "quantile": ScalerCase("unbounded", lambda: gs.QuantileObservationScaler(0.1, 0.8), 50),
    "quantile_sketch": ScalerCase("single", gs.QuantileObservationScaler, 7000),
    "tuple": ScalerCase(
        "pair",
        lambda: gs.TupleObservationScaler(
            [gs.MinMaxObservationScaler(), gs.StandardObservationScaler()]
        ),
        20,
    ),
    "dict": ScalerCase("nested", lambda: gs.scaler_for(OBSERVATIONS["nested"](), clip=3), 20),
    "dict_odd_keys": ScalerCase("odd_keys", lambda: gs.scaler_for(OBSERVATIONS["odd_keys"]()), 20),
    "shared_axes": ScalerCase("rows", lambda: gs.StandardObservationScaler(shared_axes=0), 20),
    "min_max_shared_axes": ScalerCase(
        "rows", lambda: gs.MinMaxObservationScaler(shared_axes=(0, 1)), 20
    ),
    "sequence": ScalerCase("cars", lambda: _of_elements("cars"), 20),
    "graph": ScalerCase("network", lambda: _of_elements("network"), 20),
    "one_of": ScalerCase("either", lambda: _of_elements("either"), 20),
    "lerobot_range": ScalerCase("unbounded", lambda: gs.scaler_from_config(_LEROBOT_RANGE)),
}


def fitted(name):
    observation, make_blank, size = SCALERS[name]
    return make_blank().fit(batch(observation, size, seed=1)) if size else make_blank()


SPECS = {
    "bounded": lambda: gs.Bounded([-1, 2], [3, 5], metadata="state", meta={"unit": "m"}),
    "bounded_discrete": lambda: gs.BoundedDiscrete(1, 9, (2,)),
    "unbounded": lambda: gs.Unbounded((4, 5, 3), dtype=torch.uint8, metadata="pixels"),
    "binary": lambda: gs.Binary(3),
    "categorical": lambda: gs.Categorical(4, start=10),
    "masked": lambda: gs.Categorical(3, mask=torch.tensor([False, True, True])),
    "multi_categorical": lambda: gs.MultiCategorical([2, 3], start=[1, -1]),
    "one_hot": lambda: gs.OneHot(3),
    "multi_one_hot": lambda: gs.MultiOneHot([2, 3]),
    "text": lambda: gs.Text(4, charset="cab"),
    "non_tensor": lambda: gs.NonTensor("note"),
    "foreign": lambda: gs.from_space(Mission()),
    "choice": lambda: gs.Choice(["left", "right"]),
    "composite": lambda: gs.Composite(z=gs.Binary(2), arm={"tool": gs.Categorical(3)}),
    "tuple": lambda: gs.Tuple([gs.Bounded(0, 1, (2,)), gs.Categorical(3)]),
    "sequence": lambda: gs.Sequence(gs.Bounded(1, 2, (2,)), stack=True),
    "graph": lambda: gs.Graph(gs.Bounded(1, 2, (2,)), gs.Categorical(3)),
    "one_of": lambda: gs.OneOf([gs.Categorical(2), gs.Bounded(1, 2, (2,))]),
    "stacked": lambda: torch.stack([gs.Bounded(0, 1, (2,)), gs.Unbounded((2,))]),
    "stacked_composite": lambda: torch.stack(
        [gs.Composite(a=gs.Bounded(0, 1, (2,))), gs.Composite(a=gs.Unbounded((2,)))]
    ),
}

SAMPLERS = {
    "strategy": lambda: gs.SamplingStrategy.HIGH,
    "mu_law": lambda: gs.MuLawSampler(50),
    "levels": lambda: gs.LevelsSampler([[-2, 0, 0.5, 1], [0, 1, 2, 5]]),
    "quantile": lambda: gs.QuantileSampler(RECORDED_ACTIONS),
    "codebook": lambda: gs.CodebookSampler(RECORDED_ACTIONS[:4]),
    # Four clear clusters, which any version of scikit-learn finds.
    "k_means": lambda: gs.KMeansSampler(np.repeat(RECORDED_ACTIONS[:4], 3, axis=0), seed=3),
}

DISCRETIZERS = {
    "flat": lambda: gs.ActionDiscretizer(ACTIONS["box"](), [3, 4]),
    "each": lambda: gs.ActionDiscretizer(ACTIONS["box"](), 5, True, sampler="linspace"),
    "one_hot": lambda: gs.ActionDiscretizer(ACTIONS["box"](), 3, True, categorical=False),
    "integers": lambda: gs.ActionDiscretizer(box([0, -2], [3, 2], np.int64)),
    "nested": lambda: gs.ActionDiscretizer(ACTIONS["mixed"](), 4, sampler="low"),
    "codebook": lambda: gs.ActionDiscretizer(ACTIONS["box"](), sampler=SAMPLERS["codebook"]()),
}

PREPROCESSORS = {
    "everything": lambda: gs.Preprocessor(gs.from_space(OBSERVATIONS["everything"](), TAGS)),
    "small": lambda: gs.Preprocessor(OBSERVATIONS["small"](), False, device="cpu"),
    "varying": lambda: gs.Preprocessor(OBSERVATIONS["varying"]()),
}
