"""From ``pretrained=`` to the model and the steps of each leaf."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from reprlib import repr as brief
from typing import TypeVar

import torch
from torch import nn

from gym_specs import _tree, specs
from gym_specs._tree import Key
from gym_specs.convert._internal import holds_strings, is_stated
from gym_specs.pipeline import Chain, Leafwise, Pipeline, Step
from gym_specs.pretrained._files import GIVE_A_MODULE
from gym_specs.pretrained._models import FolderModel, HubModel, ModuleModel, Pretrained
from gym_specs.pretrained._sentences import SentenceNetwork
from gym_specs.pretrained._steps import EmbedImages, EmbedTokens, Tokenize
from gym_specs.pretrained._vision import VisionNetwork
from gym_specs.specs import Spec, SpecMetadata
from gym_specs.specs._internal import (
    SCALED,
    Numeric,
    brightest,
    channels_first,
    holds_bytes,
    is_image,
)

# The name of a model on the hub, a folder, or a module.
ModelLike = str | os.PathLike[str] | nn.Module | Pretrained
#: For a path or a tag, the name of a model on the Hugging Face hub, a folder, or a module.
ModelsByKey = Mapping[Key, ModelLike]
Model = TypeVar("Model")

_COLOURS = 3
# A tokenizer adds tokens of its own, such as those for the start and the end.
_MOST_ADDED_TOKENS = 4


def opened(models: ModelsByKey) -> dict[Key, Pretrained]:
    """Each model as it is now. One that is given twice is opened once."""
    _require_mapping(models)
    distinct = {_identity(given): given for given in models.values()}
    found: dict[object, Pretrained] = {}
    for identity, given in distinct.items():
        found[identity] = _open(given, [model.digest for model in found.values()])
    return {key: found[_identity(given)] for key, given in models.items()}


def _identity(given: object) -> object:
    return given if isinstance(given, (str, Path)) else id(given)


def _open(given: object, other_digests: list[str]) -> Pretrained:
    if isinstance(given, Pretrained):
        return given
    if isinstance(given, nn.Module):
        return ModuleModel.of(given, other_digests)
    if not isinstance(given, (str, os.PathLike)):
        raise TypeError(
            "A pretrained model is a name on the Hugging Face hub, a folder or an nn.Module, got "
            f"{brief(given)}."
        )
    if (folder := Path(given).expanduser()).is_dir():
        return FolderModel.at(folder)
    if not isinstance(given, str):
        raise ValueError(f"There is no folder {str(folder)!r}. Give one that holds a model.")
    return HubModel.newest(given)


def _require_mapping(models: object) -> None:
    if not isinstance(models, Mapping):
        raise TypeError(
            f'Expected a model for a path or a tag, as in {{"pixels": model}}, got {brief(models)}.'
        )


def models_by_path(spec: Spec, models: Mapping[Key, Model]) -> dict[_tree.Path, Model]:
    """The model of each leaf. A path wins over a tag, and a key over a tag of the same name."""
    _require_mapping(models)
    by_tag: dict[_tree.Path, Model] = {}
    by_path: dict[_tree.Path, Model] = {}
    for key, model in models.items():
        name = key.name.lower() if isinstance(key, SpecMetadata) else key
        if name in ("pixels", "text") and _tree.find(spec, key) is None:
            fits = is_image if name == "pixels" else holds_strings
            if not (paths := [path for path, leaf in _tree.leaves(spec) if fits(leaf)]):
                raise ValueError(
                    f"There is a model for {name!r}, and no such leaf outside a Sequence, a Graph "
                    "or a OneOf. Name the leaf by its path, or tag it."
                )
            by_tag.update(dict.fromkeys(paths, model))
        else:
            by_path[() if key == "" else _tree.resolve(spec, key)] = model
    return {**by_tag, **by_path}


def embedding_pipeline(
    spec: Spec, models: Mapping[_tree.Path, Pretrained], text_length: int
) -> Pipeline:
    """The steps that make a vector of each of these leaves."""
    steps = {}
    for path, model in models.items():
        leaf = _tree.get(spec, path)
        with _tree.at(path):
            if holds_strings(leaf):
                steps[path] = _for_strings(leaf, model, text_length)
            else:
                steps[path] = _for_images(leaf, model)
    return Pipeline(spec, [Leafwise(steps)])


def _for_strings(leaf: Spec, model: Pretrained, text_length: int) -> Step:
    network = model.network()
    if not isinstance(network, SentenceNetwork):
        raise ValueError(
            f"This is a string, and {model.name!r} is taken for a model of images. Name a sentence "
            "model, such as sentence-transformers/all-MiniLM-L6-v2, or a folder that holds one."
        )
    length = min(network.most_tokens, text_length)
    if isinstance(leaf, specs.Text):  # No token is less than a byte.
        widest = max(len(character.encode()) for character in leaf.charset)
        length = min(length, leaf.max_length * widest + _MOST_ADDED_TOKENS)
    tokenize = Tokenize(model, length)
    embed = EmbedTokens(model, (length,), width=0)
    return Chain((tokenize, _with_width(embed, torch.ones(2, length, dtype=torch.int32))))


def _for_images(leaf: Spec, model: Pretrained) -> Step:
    image = _checked_image(leaf)
    network = model.network()
    if isinstance(network, SentenceNetwork):
        raise ValueError(
            f"This is an image, and {model.name!r} is a model of text. Name a vision model, such "
            "as facebook/dinov2-small."
        )
    layout = _layout_of(image)
    step = EmbedImages(model, image._shape, 0, layout, brightest(image), _COLOURS)
    example = torch.zeros(2, *step.item_shape)
    is_grey = layout == "hw" or step.item_shape[layout.index("c")] == 1
    if is_grey and not isinstance(network, VisionNetwork):
        try:
            return _with_width(replace(step, channels=1), example)
        except ValueError:  # The module was made for colours.
            pass
    return _with_width(step, example)


def _checked_image(leaf: Spec) -> Numeric:
    is_untagged_image = holds_bytes(leaf) and not is_stated(leaf)
    if not (isinstance(leaf, Numeric) and (is_image(leaf) or is_untagged_image) and leaf.ndim > 1):
        raise ValueError(
            f"A pretrained model takes a string or an image, got {leaf._summary()}. If it is an "
            'image, tag it "pixels". If adapt has made it of a string, give adapt pretrained=.'
        )
    if leaf.meta.get(SCALED) or leaf._low.min() < 0 or leaf._unbounded_dimensions():
        raise ValueError(
            "A pretrained model takes pixels from 0 to white, and normalizes them itself, got "
            f"{leaf._summary()}. Declare those bounds, and leave out any wrapper that scales it."
        )
    return leaf


def _layout_of(image: Numeric) -> str:
    """Axes in front of a frame's own count frames."""
    if image.ndim == 2:
        return "hw"
    if channels_first(image):
        return "chw" if image.shape[-3] in (1, _COLOURS) else "hw"
    if image.shape[-1] not in (1, _COLOURS):
        raise ValueError(
            f"A pretrained model takes 1 or 3 channels, got the shape {image._shape}. Leave out "
            "any alpha or depth, and stack frames along a first axis, or with frames= of sb3.make."
        )
    return "hwc"


Embed = TypeVar("Embed", EmbedImages, EmbedTokens)


def _with_width(step: Embed, example: torch.Tensor) -> Embed:
    """Try the model on two items, which tells how many numbers it gives."""
    try:
        with torch.no_grad():
            vectors = step.through(step.model.network(), example)
        if len(vectors) != len(example):
            raise ValueError(f"For two rows, it gave the shape {tuple(vectors.shape)}.")
    except Exception as error:  # A model may raise anything.
        what = "images (B, C, H, W)" if isinstance(step, EmbedImages) else "strings alone"
        raise ValueError(
            f"{step.model.name!r} does not give one vector for each of some {what}. "
            f"{GIVE_A_MODULE} The cause: {error}"
        ) from error
    return replace(step, width=vectors.shape[1])
