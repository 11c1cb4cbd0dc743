"""The observation wrappers that an environment needs."""

from __future__ import annotations

from collections.abc import Mapping

import gymnasium as gym

from gym_specs import _config, _tree, wrappers
from gym_specs._host._spaces import Config
from gym_specs._tree import Key
from gym_specs.convert._internal import declared_spec
from gym_specs.pipeline import is_flat, recorded_target
from gym_specs.pipeline.padding import MaxLength, padding_pipeline, resolve_sizes
from gym_specs.pretrained._internal import ModelsByKey, models_by_path
from gym_specs.specs import Spec
from gym_specs.specs._internal import TagsOption, varies
from gym_specs.stack import observation_spec
from gym_specs.wrappers._adapt._findings import doubt, is_empty, refusal, unused_mask
from gym_specs.wrappers._observations import paths_to_drop


def adapt_observation(
    env: gym.Env,
    tags: TagsOption,
    drop: Key | list[Key],
    text_length: int,
    max_length: MaxLength,
    selects: Key | Mapping[Key, Key],
    pretrained: ModelsByKey | None,
    structure: Config | None,
) -> gym.Env:
    """The environment inside just those observation wrappers that it needs."""
    text_length = _config.integer("text_length", text_length, 1)
    if tags is not None:
        env = wrappers.TagObservation(env, tags)
    drop = _with_empty_leaves(declared_spec(env), () if drop is None else drop)
    models = {} if pretrained is None else models_by_path(declared_spec(env), pretrained)
    if drop not in ((), []) or not is_flat(declared_spec(env)):
        env = wrappers.FlattenKeys(env, drop)
    kept = {_tree.text(path) for path in declared_spec(env).paths()} if models else ()
    if by_key := {_tree.text(path): models[path] for path in models if _tree.text(path) in kept}:
        env = wrappers.EmbedObservation(env, by_key, text_length=text_length)
    if unused := unused_mask(env):
        _config.warn(f"{unused.where}: {unused.problem} Use {' or '.join(unused.fixes)}.")
    spec = declared_spec(env)
    _check_leaves(observation_spec(env))
    if any(varies(leaf) for _, leaf in _tree.leaves(spec)):
        env = wrappers.PadObservation(env, max_length, text_length)
        if empty := _with_empty_leaves(declared_spec(env), ()):  # Those inside the elements.
            env = wrappers.FlattenKeys(env, empty)
        spec = declared_spec(env)
    else:
        resolve_sizes(spec, max_length)  # A path in it names nothing here, which is an error.
    if structure is not None and structure["entries"]:
        env = wrappers.EachElement(env, structure)
    if selects is not None:
        env = wrappers.SelectElements(env, selects)
    for kind, options in (
        (wrappers.FlattenIndices, {}),
        (wrappers.UnsqueezeScalars, {}),
        (wrappers.EncodeText, {"text_length": text_length}),
        (wrappers.ArrangeImages, {}),
    ):
        if kind._is_needed_by(spec):
            env = kind(env, **options)
    return env


def _with_empty_leaves(spec: Spec, drop: Key | list[Key]) -> Key | list[Key]:
    """``drop=``, and the Boxes without elements, on which SB3's predict fails."""
    empty = [path for path, leaf in _tree.leaves(spec) if is_empty(leaf)]
    if not empty:
        return drop
    dropped = paths_to_drop(spec, drop)
    kept = (p for p in spec.paths() if not any(_tree.is_within(p, d) for d in (*dropped, *empty)))
    if next(kept, None) is None:
        raise ValueError(
            "The observation holds no number at all, and SB3 fails on that. Show one constant, "
            "such as a Box(0, 0, (1,))."
        )
    return [*dropped, *(path for path in empty if path not in dropped)]


def _check_leaves(spec: Spec) -> None:
    doubts = []
    for path, leaf in _tree.leaves(spec):
        if reason := refusal(path, leaf):
            with _tree.at(path):
                raise TypeError(f"{reason.problem} Use {' or '.join(reason.fixes)}.")
        if guess := doubt(path, leaf):
            doubts.append(f"{guess.where}: {guess.problem} Say which:")
            doubts.extend(f"  {fix}" for fix in guess.fixes)
    if doubts:
        _config.warn("\n".join(doubts))


def padded_spec(
    env: gym.Env, drop: Key | list[Key], mask: str | None, max_length: MaxLength, text_length: int
) -> Spec:
    """The flat and padded observation that the wrappers will show, which ``ReadMask`` must know."""
    spec = declared_spec(env)
    dropped = paths_to_drop(spec, () if drop is None else drop)
    if key := isinstance(mask, str) and _tree.find(spec, mask):
        dropped.append(key)
    if _tree.members(spec) is not None:
        spec = declared_spec(wrappers.FlattenKeys(env, dropped))
    if not any(varies(leaf) for _, leaf in _tree.leaves(spec)):
        return spec
    return recorded_target(padding_pipeline(spec, max_length, text_length))
