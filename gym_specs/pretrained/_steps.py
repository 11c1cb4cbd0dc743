"""The steps from a string to its tokens, and from those or from an image to a vector."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from gym_specs import specs
from gym_specs._arrays import (
    Array,
    Constants,
    Shape,
    as_array,
    as_numbers,
    as_tensor,
    device_of,
    is_tracing,
    leading_axes,
    to_device,
)
from gym_specs._host._spaces import Config
from gym_specs._host._tokens import TokenIds
from gym_specs._tree import Value
from gym_specs.pipeline import Leafwise, Step, unchained
from gym_specs.pretrained._cache import EmbeddingCache
from gym_specs.pretrained._models import Pretrained
from gym_specs.pretrained._sentences import SentenceNetwork
from gym_specs.pretrained._vision import VisionNetwork, resized
from gym_specs.specs import Spec
from gym_specs.specs._internal import CPU


@dataclass(frozen=True, eq=False)
class _OfModel(Step):
    """Its config holds only the model's digest. A step made from that compares, and cannot run."""

    model: Pretrained

    def to_config(self) -> Config:
        config = super().to_config()
        config["params"]["model"] = self.model if isinstance(self.model, str) else self.model.digest
        return config

    def decode(self, y: Value) -> Value:
        raise TypeError(f"{type(self).__name__} has no inverse.")


@dataclass(frozen=True, eq=False)
class Tokenize(_OfModel):
    """A string to ``length`` ids of a sentence model's tokens. A tensor holds those already."""

    runs_on_host = True

    length: int

    def output_spec(self, spec: Spec) -> Spec:
        return specs.Bounded(0, self.ids.highest, self.length, dtype=torch.int32, metadata="text")

    def encode(self, x: Value) -> Array:
        if isinstance(x, Tensor):
            return x
        strings = np.array(x, dtype=object)
        rows = np.array([self.ids(string) for string in strings.flat], np.int32)
        return rows.reshape(*strings.shape, self.length)

    @property
    def tokenizer(self) -> str:
        """The JSON text that an agent's file holds."""
        network = self.model.network()
        assert isinstance(network, SentenceNetwork)
        return network.tokenizer

    @cached_property
    def ids(self) -> TokenIds:
        """What encodes one string."""
        return TokenIds(self.tokenizer, self.length)


@dataclass(frozen=True, eq=False)
class _Embed(_OfModel):
    """Gives each item in a leaf of ``shape`` a vector of ``width``, and puts those side by side."""

    shape: Shape
    width: int

    @property
    @abstractmethod
    def item_shape(self) -> Shape:
        """The last axes of the leaf, which the model takes at once."""

    @abstractmethod
    def through(self, network: nn.Module, items: Tensor) -> Tensor:
        """The vectors of a batch of items."""

    def output_spec(self, spec: Spec) -> Spec:
        return specs.Unbounded((self._size,), dtype=torch.float32, metadata="state")

    def encode(self, x: Array) -> Array:
        x = as_numbers(x)
        batch = leading_axes(x.shape, self.shape)
        items = x.reshape(-1, *self.item_shape)
        if is_tracing():
            return self.through(self.model.network(), items).reshape(*batch, self._size)
        device = self.model.device or device_of(x) or CPU
        network = self.model.network(device)

        def compute(positions: list[int]) -> Tensor:
            with torch.no_grad(), _without_tf32():
                return self.through(network, as_tensor(items[positions]).to(device))

        vectors = self._cache.embed(as_array(items), device, compute)
        return to_device(vectors.reshape(*batch, self._size), device_of(x))

    @property
    def _size(self) -> int:
        return self.width * math.prod(self.shape) // math.prod(self.item_shape)

    @cached_property
    def _cache(self) -> EmbeddingCache:
        return EmbeddingCache()


@dataclass(frozen=True, eq=False)
class EmbedTokens(_Embed):
    """The ids of :class:`Tokenize` to the vector of their string."""

    @property
    def item_shape(self) -> Shape:
        return self.shape

    def through(self, network: nn.Module, items: Tensor) -> Tensor:
        if not is_tracing():  # Padding changes nothing but the time.
            items = items[:, : max(int(items.count_nonzero(1).max()), 1)]
        return network(items)


@dataclass(frozen=True, eq=False)
class EmbedImages(_Embed):
    """An image, or each frame of a stack, to its vector."""

    # Of one frame: "hw" if it is grey and has no axis of channels, or else "chw" or "hwc".
    layout: str
    white: float
    # How many channels the model takes. Grey is repeated.
    channels: int

    @property
    def item_shape(self) -> Shape:
        return self.shape[-len(self.layout) :]

    def through(self, network: nn.Module, items: Tensor) -> Tensor:
        images = items.float() / self.white
        if self.layout != "chw":
            images = images[:, None] if self.layout == "hw" else images.permute(0, 3, 1, 2)
        if self._resizing is not None:
            weights = self._resizing.like(images)
            images = resized(images, weights.rows, weights.columns)
        return network(images.expand(-1, self.channels, -1, -1).contiguous()).flatten(1).float()

    @cached_property
    def _resizing(self) -> Constants | None:
        """A user's module gets images in their own size."""
        network = self.model.network()
        if not isinstance(network, VisionNetwork):
            return None
        height, width = (self.item_shape[self.layout.index(axis)] for axis in "hw")
        rows, columns = network.resizing((height, width))
        return Constants(rows=rows.numpy(), columns=columns.numpy())


def _without_tf32() -> AbstractContextManager[None]:
    """In TF32, a GPU would show the policy other vectors than its agent computes."""
    cudnn = torch.backends.cudnn
    return cudnn.flags(
        cudnn.enabled, cudnn.benchmark, deterministic=cudnn.deterministic, allow_tf32=False
    )


def models_in(steps: Iterable[Step]) -> list[Pretrained]:
    """The models that some steps run, once for each leaf."""
    leafwise = (step for step in steps if isinstance(step, Leafwise))
    inner = (one for step in leafwise for own in step.steps.values() for one in unchained(own))
    return [step.model for step in inner if isinstance(step, _Embed)]
