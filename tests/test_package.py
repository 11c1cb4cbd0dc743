import ast
import collections
import importlib

import pytest

import gym_specs as gs
from tests.helpers import ROOT, run_python

LAYERS = [
    {"_tree", "_arrays", "_indices", "_config", "_files"},
    {"specs"},
    {"convert"},
    {"pipeline"},
    {"discretize", "scalers", "preprocessing"},
    {"wrappers", "agent", "d3rlpy"},
    {"sb3", "registration"},
    {"_cli"},
    {"__init__", "__main__"},
]
HEIGHTS = {name: height for height, names in enumerate(LAYERS) for name in names}
SOURCES = {
    path: path.relative_to(ROOT).parts[folder == "gym_specs"].removesuffix(".py")
    for folder in ("gym_specs", "wrappers")
    for path in sorted((ROOT / folder).rglob("*.py"))
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_run_one_way():
    for path, layer in SOURCES.items():
        for top, *rest in imports(path):
            assert top not in ("stable_baselines3", "sb3_contrib") or layer == "sb3", path
            if top == "gym_specs" and rest[0] != layer and HEIGHTS[rest[0]]:
                assert HEIGHTS[rest[0]] < HEIGHTS[layer], f"{path} imports {rest[0]}"


def test_packages_meet_only_at_their_surfaces():
    crossings = 0
    for path, layer in SOURCES.items():
        for top, *rest in imports(path):
            if top == "gym_specs" and rest[0] != layer and not rest[0].startswith("_"):
                crossings += 1
                private = [name for name in rest if name.startswith("_")]
                assert private in ([], ["_internal"]), f"{path} imports {'.'.join(rest)}"
    assert crossings > 100


def private_writes(path):
    """The private attributes that a file sets, each with whether it does so on its own object."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        is_write = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if is_write and node.attr.startswith("_") and not node.attr.startswith("__"):
            yield node.attr, isinstance(node.value, ast.Name) and node.value.id == "self"


def test_no_package_writes_to_the_private_members_of_another():
    owned, others = collections.defaultdict(set), []
    for path, layer in SOURCES.items():
        for name, is_own in private_writes(path):
            if is_own:
                owned[layer].add(name)
            else:
                others.append((layer, name))
    ours = set().union(*owned.values())
    assert len(others) > 10
    assert [(layer, name) for layer, name in others if name in ours - owned[layer]] == []


def test_importing_loads_nothing_optional():
    loaded = set(run_python("-c", "import sys, gym_specs; print(*sys.modules)").split())
    unwanted = {
        "stable_baselines3",
        "matplotlib",
        "sklearn",
        "minari",
        "mujoco",
        "Box2D",
        "wrappers",
    }
    assert not loaded & {*unwanted, "gymnasium.envs.classic_control", "torch._dynamo"}


@pytest.mark.parametrize("module", ["gym_specs.wrappers", "gym_specs.wrappers.vector"])
def test_wrappers_report_their_public_module(module):
    public = importlib.import_module(module)
    classes = [getattr(public, name) for name in public.__all__ if name != "vector"]
    assert {kind.__module__ for kind in classes} == {module}
    assert gs.sb3.SpecFeaturesExtractor.__module__ == "gym_specs.sb3"
