"""A table of text, set for the terminal, Markdown or LaTeX. Cells stay text in each."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from jaxhar.core.errors import printable_lines
from jaxhar.report.spreadsheet import csv_text

_LATEX = {
    **{sign: f"\\{sign}" for sign in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "±": r"$\pm$",
}


@dataclass(frozen=True)
class Table:
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()
    text_columns: int = 1  # The columns after these are set to the right.


def plain_text(table: Table) -> str:
    lines = [table.header, *table.rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    pads = [str.ljust if at < table.text_columns else str.rjust for at in range(len(widths))]
    body = [
        "  ".join(pad(cell, width) for pad, cell, width in zip(pads, line, widths, strict=True))
        for line in lines
    ]
    return printable_lines(line.rstrip() for line in [table.title, *body, *table.notes] if line)


def markdown(table: Table) -> str:
    rule = ["---" if at < table.text_columns else "--:" for at in range(len(table.header))]
    header, *rows = [map(markdown_text, line) for line in [table.header, *table.rows]]
    body = "\n".join(f"| {' | '.join(line)} |" for line in [header, rule, *rows])
    notes = "\n".join(f"- {markdown_text(note)}" for note in table.notes)
    title = table.title and f"### {markdown_text(table.title)}"
    return "\n\n".join(filter(None, [title, body, notes])) + "\n"


def markdown_text(text: str) -> str:
    """An underscore inside a word needs no escape."""
    return re.sub(r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def latex(table: Table) -> str:
    """Needs the package `booktabs`."""
    columns = "l" * table.text_columns + "r" * (len(table.header) - table.text_columns)
    header, *rows = [
        " & ".join(map(_latex_text, line)) + r" \\" for line in [table.header, *table.rows]
    ]
    lines = [
        r"\begin{table}",
        r"\centering\footnotesize",
        f"\\caption{{{_latex_text(table.title)}}}",
        f"\\begin{{tabular}}{{{columns}}}",
        *[r"\toprule", header, r"\midrule", *rows, r"\bottomrule"],
        r"\end{tabular}",
        r"\par\smallskip\raggedright",
        *(f"{_latex_text(note)}\\par" for note in table.notes),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _latex_text(text: str) -> str:
    escaped = " ".join(text.split()).translate(str.maketrans(_LATEX))
    return re.sub("-(?=-)", "-{}", escaped)  # Two hyphens would be set as a dash.


def csv(table: Table) -> str:
    """The notes go in a last column, so that a row never travels without them."""
    notes = " ".join(table.notes)
    return csv_text([*table.header, "notes"], [[*row, notes] for row in table.rows])


FORMATS = {"text": plain_text, "markdown": markdown, "csv": csv, "latex": latex}
