"""The closing table of a run, and the estimate of a dry run."""

from typing import TYPE_CHECKING

from ....schemas.summary import Summary
from ....schemas.totals import Figures
from ..wording import GROUPS_SHOWN, describe_run, interval, largest_groups, number
from .text import label, new_console, new_table, print_facts

if TYPE_CHECKING:
    from ...launch.dry_run import Estimate

NOTE = "Perplexity holds for this tokenizer and protocol. Across models, compare bits/byte."


def print_summary(summary: Summary, run: str) -> None:
    table = new_table("", "documents", "tokens", "perplexity", "95% CI", "bits/byte", "95% CI")
    for name, groups in summary.groups.items():
        table.add_row(label(name), style="bold")
        for value in largest_groups(groups):
            table.add_row(label(f"  {value}"), *_cells(groups[value]))
        if len(groups) > GROUPS_SHOWN:
            table.add_row(f"  {len(groups) - GROUPS_SHOWN:,} more", style="dim")
        perplexity, rate = number(summary.macro[name].perplexity, 2), number(summary.macro[name].bits_per_byte, 4)
        table.add_row("  macro average", "", "", perplexity, "", rate, style="italic", end_section=True)
    table.add_row("total", *_cells(summary.total), style="bold")

    console = new_console()
    console.print(table)
    console.print()
    print_facts(console, [*describe_run(summary), ("Run", run), ("Note", NOTE)])


def _cells(metrics: Figures) -> list[str]:
    return [
        f"{metrics.documents:,}",
        f"{metrics.tokens:,}",
        number(metrics.perplexity, 2),
        interval(metrics.perplexity_ci95, 1),
        number(metrics.bits_per_byte, 4),
        interval(metrics.bits_per_byte_ci95, 3),
    ]


def print_estimate(estimate: Estimate) -> None:
    about = "" if estimate.share_read == 1 else "about "
    console = new_console()
    console.print(f"Files      {estimate.files:,}")
    console.print(f"Documents  {about}{estimate.documents:,}, and {estimate.rejected:,} rejected")
    console.print(f"Text       {about}{estimate.text_bytes:,} bytes")
    context = ", counting prompts and any chat markup, which are read but not scored" if estimate.has_context else ""
    console.print(f"Tokens     about {estimate.tokens:,}{context}")
    console.print(f"Parts      {about}{estimate.parts:,}, of about {estimate.part_bytes:,} bytes each")
    if about:
        console.print(f"Estimated from {estimate.share_read:.1%} of the input.")
