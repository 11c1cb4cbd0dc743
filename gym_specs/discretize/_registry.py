"""Samplers by name, and as plain data."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from gym_specs import _config, _tree
from gym_specs.discretize._data_samplers import (
    CodebookSampler,
    KMeansSampler,
    LevelsSampler,
    QuantileSampler,
)
from gym_specs.discretize._levels import Codebook, FlatBox, Grid
from gym_specs.discretize._samplers import (
    FunctionSampler,
    Intervals,
    IntervalSampler,
    LinspaceSampler,
    MuLawSampler,
    Sampler,
    SamplingStrategy,
)
from gym_specs.specs._internal import Numbers

# All that ``sampler=`` takes. An int is a SamplingStrategy.
SamplerLike = Sampler | type[Sampler] | str | int | Callable[[int], Numbers] | Mapping[str, Any]


class PerBoxSampler(Sampler):
    """One sampler for each Box, by path. ``env.spec`` records several Boxes' levels as this."""

    def __init__(self, samplers: Mapping[str, SamplerLike]) -> None:
        self._samplers = samplers

    def _resolve(self, box: FlatBox, num_intervals: Intervals) -> Grid | Codebook:
        name = _tree.text(box.path)
        if name not in self._samplers:
            raise ValueError(f"This Box has no sampler; only {list(self._samplers)} have one.")
        return as_sampler(self._samplers[name])._resolve(box, num_intervals)


_SAMPLERS: dict[str, Callable[..., Sampler]] = {
    **{strategy.name.lower(): partial(IntervalSampler, strategy) for strategy in SamplingStrategy},
    "linspace": LinspaceSampler,
    "mu_law": MuLawSampler,
    "levels": LevelsSampler,
    "quantile": QuantileSampler,
    "codebook": CodebookSampler,
    "kmeans": KMeansSampler,
    "per_box": PerBoxSampler,
}
_BUILT_IN = frozenset(_SAMPLERS)


def register_sampler(name: str, sampler: SamplerLike) -> None:
    """Give a sampler a name, for ``sampler=name``. A later call may replace it.

    :param name: the name. ``env.spec`` records it, so a process that reads one must register it
        too.
    :param sampler: a function from ``n`` to ``n`` points in [0, 1], a :class:`Sampler`, or a
        subclass of it.
    :raises ValueError: if the name is built in, or has a colon.
    :raises TypeError: if ``sampler`` is none of those.
    """
    if not isinstance(name, str) or name in _BUILT_IN or ":" in name:
        raise ValueError(f"Choose a name that has no colon and is not built in, got {name!r}.")
    if isinstance(sampler, type) and issubclass(sampler, Sampler):
        _SAMPLERS[name] = sampler
    else:
        checked = as_sampler(sampler)
        _SAMPLERS[name] = lambda: checked


def as_sampler(given: object) -> Sampler:
    """The sampler that a value of ``sampler=`` stands for."""
    if isinstance(given, str) and ":" in given:
        given = _config.function(given)
    if isinstance(given, type) and issubclass(given, Sampler):
        given = given()
    if isinstance(given, Sampler):
        return given
    if isinstance(given, int) and not isinstance(given, bool):
        return IntervalSampler(SamplingStrategy(given))
    if callable(given):
        return FunctionSampler(given)
    return _config.construct(given, _SAMPLERS, "sampler")


def name_of(given: SamplerLike, sampler: Sampler) -> str:
    """What ``repr`` calls the ``sampler`` that was made from ``given``."""
    if isinstance(sampler, IntervalSampler):
        return sampler.strategy.name.lower()
    if isinstance(given, str):
        return given
    if isinstance(given, Mapping):
        return given["type"]
    return getattr(given, "__name__", type(given).__name__)


def recorded(
    given: SamplerLike, sampler: Sampler, resolved: Mapping[_tree.Path, Grid | Codebook]
) -> str | dict[str, Any]:
    """A sampler as JSON data for ``env.spec``: its name, or else the levels that it placed."""
    if isinstance(sampler, IntervalSampler) or isinstance(given, str):
        return name_of(given, sampler)
    configs = {_tree.text(path): levels.to_config() for path, levels in resolved.items()}
    if len(configs) == 1:
        return configs.popitem()[1]
    return {"type": "per_box", "params": {"samplers": configs}}
