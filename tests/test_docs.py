"""Runs the code blocks of the README, the manual and the docstrings."""

import ast
import configparser
import doctest
import importlib
import json
import pkgutil
import re
import shlex
import textwrap
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import stable_baselines3
import torch
import yaml

import gym_specs
from gym_specs._cli import main
from gym_specs._cli._main import _parser
from tests.helpers import ROOT
from tests.releases.storage import FOLDERS

PAGES = [*sorted(ROOT.glob("*.rst")), *sorted(ROOT.glob("docs/*.rst"))]
BLOCK = re.compile(r"^\.\. code-block:: (\w+)\n(?:   :caption: (.+)\n)?\n((?:   .*\n|\n)+)", re.M)
DOCSTRINGS = {
    f"{path.stem}.{node.name}": ast.get_docstring(node)
    for folder in ("gym_specs", "wrappers")
    for path in sorted((ROOT / folder).rglob("*.py"))
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    if isinstance(node, (ast.ClassDef, ast.FunctionDef))
    and ">>>" in (ast.get_docstring(node) or "")
}


def run_session(text, scope):
    test = doctest.DocTestParser().get_doctest(text, scope, "example", None, 0)
    failed, attempted = doctest.DocTestRunner().run(test, clear_globs=False)
    assert (failed, attempted > 0) == (0, True)
    scope.update(test.globs)


def run_command(text, capsys):
    command, *expected = text.strip().splitlines()
    assert main(shlex.split(command.removeprefix("$ gym-specs"))) == 0
    assert capsys.readouterr().out.splitlines() == expected


def parse_commands(text):
    """The lines of a terminal whose files are not at hand."""
    for program, *arguments in map(shlex.split, text.strip().splitlines()):
        assert program == "pip" or _parser().parse_args(arguments).command


def check_install(text):
    """The suite cannot install or start itself: .ci/run and test_examples.py run these two."""
    install, command = text.strip().split(" && ")
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    assert set(re.findall(r"\[(\w+)\]", install)) <= set(setup["options.extras_require"])
    assert text.strip() in (ROOT / ".ci/run").read_text() or (ROOT / command.split()[1]).is_file()


def run_rl_zoo_wrappers(text):
    ((env_id, options),) = yaml.safe_load(text).items()
    env = gym.make(env_id)
    for wrapper in options["env_wrapper"]:
        ((name, kwargs),) = wrapper.items()
        env = pkgutil.resolve_name(name)(env, **kwargs)
    env.reset(seed=0)
    assert env.step(env.action_space.n - 1)[0] in env.observation_space


def load_scaler_file(text):
    Path("example.json").write_text(text)
    assert gym_specs.load_scaler("example.json").to_config() == json.loads(text)["scaler"]


def as_case(page):
    marks = {"tutorial": [pytest.mark.long], "pretrained": [pytest.mark.long, pytest.mark.slow]}
    return pytest.param(page, id=page.name, marks=marks.get(page.stem, []))


@pytest.mark.parametrize("page", list(map(as_case, PAGES)))
def test_page(page, tmp_path, monkeypatch, capsys):
    if page.stem == "d3rlpy":
        pytest.importorskip("d3rlpy")
    if page.stem == "README" and "Taxi-v4" not in gym.registry:
        pytest.skip("this Gymnasium has Taxi-v3")
    if page.stem == "games":
        pytest.importorskip("mpe2")
    if ".onnx" in page.read_text(encoding="utf-8"):
        pytest.importorskip("onnxscript")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    text, scope = page.read_text(encoding="utf-8"), {"__name__": page.stem}
    runners = {
        "python": lambda code: exec(code, scope),
        "pycon": lambda code: run_session(code, scope),
        "console": lambda code: run_command(code, capsys),
        "bash": check_install,
        "text": parse_commands,
        # tests/runtimes.py makes the same calls, outside CI.
        "javascript": str,
        "c": str,
        "yaml": run_rl_zoo_wrappers,
        "json": load_scaler_file,
    }
    blocks = BLOCK.findall(text)
    assert len(blocks) == len(re.findall(r"code-block::|^[^.\n].*::$", text, re.MULTILINE))
    for language, file_name, code in blocks:
        if file_name:  # The reader is told to save it, and a later block imports it.
            Path(file_name).write_text(textwrap.dedent(code))
            importlib.invalidate_caches()
        else:
            runners[language](textwrap.dedent(code))


@pytest.mark.parametrize("name", DOCSTRINGS)
def test_docstring(name):
    scope = {name: getattr(gym_specs, name) for name in (*dir(gym_specs), "sb3")}
    scope.update(gym=gym, np=np, torch=torch)
    scope.update(DQN=stable_baselines3.DQN, PPO=stable_baselines3.PPO, SAC=stable_baselines3.SAC)
    run_session(DOCSTRINGS[name], scope)


def test_the_reference_has_every_public_name():
    words = set(re.findall(r"\w+", (ROOT / "docs/api.rst").read_text()))
    for module in (gym_specs, gym_specs.convert, gym_specs.wrappers, gym_specs.nn, gym_specs.sb3):
        assert set(module.__all__) <= words


def test_the_changelog_has_each_release_newest_first():
    headings = re.findall(r"^(.+)\n-+$", (ROOT / "CHANGELOG.rst").read_text(), re.MULTILINE)
    releases = [heading for heading in headings if heading != "Unreleased"]
    assert releases == sorted(releases, key=lambda name: list(map(int, name.split("."))))[::-1]
    assert {folder.name[1:].replace("_", ".") for folder in FOLDERS} <= set(releases)


def sources():
    for folder in ("gym_specs", "wrappers"):
        for path in sorted((ROOT / folder).rglob("*.py")):
            yield ast.parse(path.read_text(encoding="utf-8"))


def strings_in(tree):
    return [n.value for n in ast.walk(tree) if isinstance(getattr(n, "value", None), str)]


def test_the_troubleshooting_page_quotes_real_messages_and_every_warning():
    page = (ROOT / "docs/troubleshooting.rst").read_text()
    terms = re.findall(r"^(``.+)\n   ", page, re.MULTILINE)
    quotes = re.findall(r"``(.+?)``", "\n".join(terms))
    trees = list(sources())
    strings = "\n".join(string for tree in trees for string in strings_in(tree))
    assert len(quotes) > 40
    assert [quote for quote in quotes if quote not in strings] == []
    calls = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call)]
    warnings = [strings_in(call) for call in calls if ast.unparse(call.func).endswith("warn")]
    worded = ["".join(parts) for parts in warnings if len("".join(parts)) > 20]
    assert [message for message in worded if not any(q in message for q in quotes)] == []
