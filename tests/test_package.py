import ast
import collections
import configparser
import importlib
import importlib.metadata

import gymnasium as gym
import pytest

import gym_specs as gs
from tests.helpers import ROOT, run_python, run_without_torch

LAYERS = [
    {"_tree", "_arrays", "_tensors", "_indices", "_config", "_files", "_ids", "_compat"},
    {"_host"},
    {"agent", "registration"},
    {"_playing"},
    {"specs"},
    {"convert"},
    {"pipeline"},
    {"pipeline.padding"},
    {"pipeline.actions"},
    {"discretize", "preprocessing", "pretrained"},
    {"stack"},
    {"scalers"},
    {"wrappers", "d3rlpy"},
    {"nn"},
    {"export"},
    {"sb3"},
    {"_cli"},
    {"__init__", "__main__"},
]
HEIGHTS = {name: height for height, names in enumerate(LAYERS) for name in names}


def package_of(names):
    """The entry of ``LAYERS`` that the names after ``gym_specs`` lead into."""
    inner = ".".join(names[:2])
    return inner if inner in HEIGHTS else names[0]


SOURCES = {
    path: package_of(path.with_suffix("").relative_to(base).parts)
    for base, folder in ((ROOT / "gym_specs", "."), (ROOT, "wrappers"))
    for path in sorted((base / folder).rglob("*.py"))
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def crossings():
    """Each import from one of our packages into another: the file, both packages, and the names."""
    for path, layer in SOURCES.items():
        for top, *rest in imports(path):
            if top == "gym_specs" and package_of(rest) != layer:
                yield path, layer, package_of(rest), rest


def test_imports_run_one_way():
    for path, layer, other, _ in crossings():
        assert HEIGHTS[other] < HEIGHTS[layer] or not HEIGHTS[other], f"{path} imports {other}"
    for path, layer in SOURCES.items():
        uses_sb3 = {names[0] for names in imports(path)} & {"stable_baselines3", "sb3_contrib"}
        assert layer == "sb3" or not uses_sb3, path


def test_the_ground_floor_imports_no_torch_as_it_loads():
    ground = [path for path, layer in SOURCES.items() if HEIGHTS[layer] <= HEIGHTS["_playing"]]
    names = [".".join(p.relative_to(ROOT).with_suffix("").parts) for p in ground]
    names = [name.removesuffix(".__init__") for name in names if name != "gym_specs._tensors"]
    assert len(names) > 20
    run_without_torch(f"import {', '.join(names)}, gym_specs._cli")


def test_the_names_that_load_late_are_those_that_a_type_checker_sees():
    seen = {names[-1]: ".".join(names[:-1]) for names in imports(ROOT / "gym_specs/__init__.py")}
    for name in gs.__all__:
        assert getattr(gs, name) is getattr(importlib.import_module(seen[name]), name)


def test_packages_meet_only_at_their_surfaces():
    between_packages = [(path, names) for path, _, other, names in crossings() if other[0] != "_"]
    assert len(between_packages) > 100
    for path, names in between_packages:
        private = [name for name in names if name.startswith("_")]
        assert private in ([], ["_internal"]), f"{path} imports {'.'.join(names)}"


def test_a_surface_offers_only_what_another_package_uses():
    used = {(other, names[-1]) for _, _, other, names in crossings()}
    offered = {
        (layer, names[-1])
        for path, layer in SOURCES.items()
        if path.name
        == ("__init__.py" if layer.startswith(("pipeline", "stack")) else "_internal.py")
        for names in imports(path)
        if names[-1] != "_compat"
    }
    assert len(offered) > 100
    assert offered - used == set()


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
    loaded = set(
        run_python("-c", "import sys; from gym_specs import *; print(*sys.modules)").split()
    )
    unwanted = {
        "stable_baselines3",
        "matplotlib",
        "sklearn",
        "transformers",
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


def test_no_test_file_imports_another():
    files = sorted((ROOT / "tests").rglob("*.py"))
    assert len(files) > 50
    for path in files:
        assert not [names for names in imports(path) if names[0] == "tests" and is_test(names)], (
            path
        )


def is_test(names):
    return any(name.startswith("test_") for name in names)


def test_every_package_is_installed():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    folders = [path.parent.relative_to(ROOT).parts for path in SOURCES if path.stem == "__init__"]
    names = {".".join(parts).replace("wrappers", "gym_specs.wrappers") for parts in folders}
    assert set(setup["options"]["packages"].split()) == names


def test_the_parts_without_sb3_are_the_same_objects():
    assert gs.nn.SequenceEncoder is gs.sb3.SequenceEncoder
    assert gs.adapt(gym.make("Pendulum-v1"), algorithm="dqn").action_space == gym.spaces.Discrete(3)


def test_the_version_is_that_of_the_installed_package():
    assert gs.__version__ == importlib.metadata.version("gym-specs")
