"""The report for a person. Everything is passed as ``Text``, so that no key is read as markup."""

from __future__ import annotations

from typing import Any

from rich.console import Console
from rich.text import Text
from rich.tree import Tree

_MOST_LEVELS_SHOWN = 21


def _safe(text: Any) -> str:
    """Control characters in a key must not reach the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(text))


def _numbers(values: list[Any]) -> str:
    words = [f"{value:.4g}" if isinstance(value, float) else str(value) for value in values]
    if len(words) > _MOST_LEVELS_SHOWN:
        words = [*words[:5], "...", *words[-5:]]
    return " ".join(words)


def _label(name: Any, node: dict[str, Any]) -> Text:
    label = Text.assemble((_safe(name), "bold"), ": ", _safe(node["summary"]))
    if "scaler" in node:
        learned = ", learned from data" if node["needs_data"] else ""
        label.append(f"\n  scaler: {node['scaler']}{learned}", "cyan")
    for dimension, levels in enumerate(node.get("levels", [])):
        label.append(f"\n  levels[{dimension}]: {_numbers(levels)}", "cyan")
    if seen := node.get("observed"):
        if seen["range"]:
            low, high = (_numbers([end]) for end in seen["range"])
            label.append(f"\n  observed: {low} to {high}", "green")
        if seen["outside"]:
            first = _safe(seen["first_outside"])
            label.append(f"\n  outside its space {seen['outside']} times, first in {first}", "red")
    return label


def _as_tree(name: str, nodes: list[dict[str, Any]]) -> Tree:
    root, *others = nodes
    branches = [Tree(_label(name, root))]
    for node in others:
        del branches[len(node["path"]) :]
        branches.append(branches[-1].add(_label(node["path"][-1], node)))
    return branches[0]


def render(report: dict[str, Any]) -> None:
    console = Console()
    console.print(Text(_safe(report["id"]), "bold underline"))
    for name in ("observation", "action"):
        console.print(_as_tree(name, report[name]))
    verdict = "would refuse or misread:" if report["sb3"] else "reads this environment as it is."
    console.print(Text(f"\nStock SB3 {verdict}", "bold"))
    for finding in report["sb3"]:
        console.print(Text(_safe(f"- {finding['where']}: {finding['problem']}"), "yellow"))
        for fix in finding["fixes"]:
            console.print(Text(f"    {_safe(fix)}"), soft_wrap=True)  # Whole, to be copied.
