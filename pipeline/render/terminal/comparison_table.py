"""What `compare` prints for three or more runs."""

import os
from collections.abc import Callable
from typing import NamedTuple

from rich.cells import cell_len
from rich.console import Console

from ....schemas.comparison import Cell, ComparisonTable
from ..wording import DISTANCE_AND_DIFFERENCE, GROUPS_SHOWN, counted, number, with_relative_paths
from .text import label, new_console, new_table, print_facts, print_heading


class Grid(NamedTuple):
    corner: str
    headings: list[str]
    rows: list[tuple[str, list[str]]]

    def transposed(self) -> Grid:
        names, cells = zip(*self.rows, strict=True)
        return Grid(
            self.corner, list(names), list(zip(self.headings, map(list, zip(*cells, strict=True)), strict=True))
        )


def print_table(table: ComparisonTable) -> None:
    console, is_paired = new_console(), table.kind == "models"
    # Runs are named without the folder that they share.
    shared = os.path.commonprefix([run.run.split("/")[:-1] for run in table.runs])  # noqa: RUF071
    folder = "".join(f"{step}/" for step in shared)
    names = [run.run.removeprefix(folder) for run in table.runs]
    facts = [("Runs", f"in {with_relative_paths(folder) or './'}")]
    if is_paired:
        facts += [("Model", f"{name}: {run.model}") for name, run in zip(names, table.runs, strict=True)]
    else:
        facts.append(("Model", table.runs[0].model))
    print_facts(console, facts)

    print_heading(console, "Bits per byte, with the margin of its 95% interval")
    _print_fields(console, table, names, _rate, with_macro=True)
    if is_paired:
        facts = [
            ("Key", "* marks a run that is lower than each of the others, by the paired 95% interval"),
            ("Texts", f"{counted(table.runs[0].total.documents, 'distinct text')}, paired"),
        ]
    elif any(run.total.distance is not None for run in table.runs):
        print_heading(console, f"Distance from {names[0]}")
        later = table.model_copy(update={"runs": table.runs[1:]})
        _print_fields(console, later, names[1:], lambda cell: number(cell.distance, 3), with_macro=False)
        facts = [("Key", DISTANCE_AND_DIFFERENCE)]
    else:
        facts = []
    console.print()
    print_facts(console, facts + [("Note", with_relative_paths(caveat)) for caveat in table.caveats])


def _rate(cell: Cell) -> str:
    _, high = cell.bits_per_byte_ci95 or (None, None)
    margin = "" if high is None or cell.bits_per_byte is None else f" ±{number(high - cell.bits_per_byte, 3)}"
    return f"{'*' * cell.best}{number(cell.bits_per_byte, 4)}{margin}"


def _print_fields(
    console: Console, table: ComparisonTable, names: list[str], show: Callable[[Cell], str], *, with_macro: bool
) -> None:
    for field in dict.fromkeys(field for run in table.runs for field in run.groups) or [""]:
        columns, sizes = [run.groups.get(field, {}) for run in table.runs], dict[str, int]()
        for cells in columns:
            sizes |= {value: sizes.get(value, 0) + cell.bytes for value, cell in cells.items()}
        shown = sorted(sorted(sizes, key=lambda value: -sizes[value])[:GROUPS_SHOWN])
        rows = [(value, [show(cells[value]) if value in cells else "-" for cells in columns]) for value in shown]
        if with_macro and len(sizes) > 1:
            rows.append(("macro average", [f"{number(run.macro.get(field), 4)}{' ' * 7}" for run in table.runs]))
        grid = Grid(field, names, [*rows, ("total", [show(run.total) for run in table.runs])])
        _print_grid(console, grid.transposed() if len(names) > max(len(grid.rows), 4) else grid)
        if len(sizes) > len(shown):
            console.print(f"{len(sizes) - len(shown):,} smaller groups are in --csv and --json", style="dim")


def _print_grid(console: Console, grid: Grid) -> None:
    """As several tables, if its columns do not fit side by side."""
    labels, headings = [label(name) for name, _ in grid.rows], [label(name, 24) for name in grid.headings]
    left = max(one.cell_len for one in (label(grid.corner), *labels))
    width = 2 + max(*(one.cell_len for one in headings), *(cell_len(one) for _, cells in grid.rows for one in cells))
    step = max((console.width - left) // width, 1)
    for start in range(0, len(headings), step):
        printed = new_table(label(grid.corner), *headings[start : start + step])
        for name, (_, cells) in zip(labels, grid.rows, strict=True):
            printed.add_row(name, *cells[start : start + step])
        console.print()
        console.print(printed)
