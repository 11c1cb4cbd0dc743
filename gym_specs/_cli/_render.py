"""The report for a person. Everything is passed as ``Text``, so that no key is read as markup."""

from __future__ import annotations

from rich.console import Console
from rich.text import Text
from rich.tree import Tree

from gym_specs._cli._report import Json
from gym_specs._config import printable

_MOST_LEVELS_SHOWN = 21


def render(report: Json) -> None:
    """Print a report of ``inspect_env``."""
    console = Console()
    console.print(Text(printable(report["id"]), "bold underline"))
    for name in ("observation", "action"):
        console.print(_as_tree(name, report[name]))
    for advice in report["advice"]:
        console.print(Text(f"\n{printable(advice['seen'])}", "yellow"))
        _print_code(console, [advice["keyword"]])
    if report["make"]:
        console.print(Text("\nTo train on it:", "bold"))
        _print_code(console, [report["make"]])
    verdict = "would refuse or misread:" if report["sb3"] else "reads this environment as it is."
    console.print(Text(f"\nStock SB3 {verdict}", "bold"))
    for finding in report["sb3"]:
        console.print(Text(printable(f"- {finding['where']}: {finding['problem']}"), "yellow"))
        _print_code(console, finding["fixes"])
    if report["sizes"]:
        _print_sizes(console, report["sizes"], report["steps"])
    if report["algorithm"]:
        _print_algorithm(console, report["algorithm"])


def render_game(report: Json) -> None:
    """Print a report of ``inspect_game``."""
    console = Console()
    console.print(Text(printable(report["id"]), "bold underline"))
    console.print(
        "The players take turns." if report["turn_based"] else "The players move at once."
    )
    for group in report["groups"]:
        console.print(Text(f"\n{printable(', '.join(group['players']))}", "bold"))
        for name in ("observation", "action"):
            console.print(_as_tree(name, group[name]))
        console.print("To train them with one policy:")
        _print_code(console, group["lines"])


def _print_sizes(console: Console, sizes: Json, steps: int) -> None:
    console.print(Text(f"\nSizes in {steps} random steps:", "bold"))
    for name, ranges in sizes["seen"].items():
        where = f"observation/{name}" if name else "observation"
        counts = [f"{least} to {most} {what}" for what, (least, most) in ranges.items()]
        console.print(Text(printable(f"- {where}: {', '.join(counts)}"), "green"))
    console.print("This holds them all. Leave room, since a larger value is an error:")
    _print_code(console, sizes["lines"])


def _print_algorithm(console: Console, adapted: Json) -> None:
    name, space = adapted["algorithm"], adapted["space"]
    if space is None:
        console.print(Text(f"\n{name} cannot take this action:", "bold"))
    else:
        heading = f"\nFor {name}, the action becomes "
        console.print(Text.assemble((heading, "bold"), printable(" ".join(space.split()))))
    if adapted["problem"]:
        console.print(Text(printable(f"- {adapted['problem']}"), "yellow"))
    _print_code(console, adapted["lines"])


def _print_code(console: Console, lines: list[str]) -> None:
    for line in lines:
        console.print(Text(f"    {printable(line)}"), soft_wrap=True)  # Whole, to be copied.


def _as_tree(name: str, nodes: list[Json]) -> Tree:
    root, *others = nodes
    ancestors = [_branch(name, root)]
    for node in others:
        del ancestors[len(node["path"]) :]
        branch = _branch(node["path"][-1], node)
        ancestors[-1].children.append(branch)
        ancestors.append(branch)
    return ancestors[0]


def _branch(name: object, node: Json) -> Tree:
    """One node, over the specs inside it if it is a leaf such as a graph."""
    branch = Tree(_label(name, node))
    for part in node.get("parts", []):
        branch.children.append(_branch(part["name"], part))
    return branch


def _label(name: object, node: Json) -> Text:
    summary = node["summary"].partition("\n")[0]  # Further lines show the parts.
    label = Text.assemble((printable(name), "bold"), ": ", printable(summary))

    def add(line: str, colour: str) -> None:
        label.append(f"\n  {printable(line)}", colour)

    if "scaler" in node:
        learned = ", learned from data" if node["needs_data"] else ""
        add(f"scaler: {node['scaler']}{learned}", "cyan")
    for dimension, levels in enumerate(node.get("levels", [])):
        add(f"levels[{dimension}]: {_numbers(levels)}", "cyan")
    seen = node.get("observed")
    if seen and seen["range"]:
        low, high = seen["range"]
        add(f"observed: {_number(low)} to {_number(high)}", "green")
    if seen and seen["outside"]:
        add(f"outside its space {seen['outside']} times, first in {seen['first_outside']}", "red")
    return label


def _number(value: float | str) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _numbers(values: list[float]) -> str:
    words = [_number(value) for value in values]
    if len(words) > _MOST_LEVELS_SHOWN:
        words = [*words[:5], "...", *words[-5:]]
    return " ".join(words)
