"""Makes each declared table, with its figures, and writes it in every format."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from jaxhar.core.files import write_text
from jaxhar.experiments.papers import courses, sheets
from jaxhar.experiments.papers.declaration import Scores, Searches, Tests
from jaxhar.experiments.papers.pictures import pictures
from jaxhar.experiments.papers.planning import PROTOCOLS, Line
from jaxhar.experiments.papers.request import Request
from jaxhar.experiments.papers.sheets import Reading, Sheet
from jaxhar.experiments.papers.statements import Statements
from jaxhar.experiments.searches.search import SearchResult
from jaxhar.report.figures import save_png
from jaxhar.report.tables import Table, csv_text, escape_markdown, latex, markdown


@dataclass(frozen=True)
class Output:
    name: str  # Of its files.
    table: Table
    rows: Sequence[Mapping[str, Any]]
    statement: Mapping[str, str]
    pictures: Iterable[tuple[str, str, Figure]] = ()  # File name, title and figure.


def outputs(
    statements: Statements, readings: Sequence[Reading], searches: Mapping[Line, SearchResult]
) -> Iterator[Output]:
    request = statements.request
    for number in request.tables:
        declared = request.paper.tables[number]
        source = getattr(declared, "over", number)
        own = [reading for reading in readings if reading.entry.figure.table == source]
        if isinstance(declared, Tests):
            if any(figure.table == number for figure in request.figures()):
                yield _tests(number, declared, own, statements)
            continue
        for dataset in dict.fromkeys(reading.entry.dataset for reading in own):
            sheet = Sheet(request, number, dataset, [r for r in own if r.entry.dataset == dataset])
            if isinstance(declared, Searches):
                yield _searches(sheet, declared, searches, statements)
            else:
                yield _scores(sheet, declared, statements)


def _tests(number: int, declared: Tests, own: Sequence[Reading], statements: Statements) -> Output:
    rows, statement = sheets.significance(statements.request, number, own), statements.of(own)
    method = f"Paired t-tests over the cells of Table {declared.over}, as means over seeds."
    notes = [method, declared.note, *statements.lines(statement)]
    table = sheets.tests_table(rows, f"Table {number}. {declared.title}", notes)
    return Output(f"table_{number}", table, rows, statement)


def _scores(sheet: Sheet, declared: Scores, statements: Statements) -> Output:
    statement, data = statements.of(sheet.readings), statements.data_name(sheet.readings)
    notes = [*filter(None, [declared.note]), *statements.lines(statement)]
    title = f"{declared.kind} {sheet.number}. {declared.title}: {data}"
    drawn = (
        (f"{name}_{sheet.suffix}", *rest) for name, *rest in pictures(sheet, statements.reader)
    )
    name, table = f"{sheet.stem}_{sheet.suffix}", sheets.scores_table(sheet, title, notes)
    return Output(name, table, [*sheets.scores_rows(sheet)], statement, drawn)  # type: ignore[arg-type]


def _searches(
    sheet: Sheet, declared: Searches, searches: Mapping[Line, SearchResult], statements: Statements
) -> Output:
    statement, data = statements.of(sheet.readings), statements.data_name(sheet.readings)
    sources = dict(zip(PROTOCOLS, sheets.by_source(sheet.readings), strict=True))
    sides = courses.by_side(searches, sheet.dataset, sources)
    rows = [*courses.statistics_rows(sides)]
    notes = [courses.METHOD, declared.note, *statements.lines(statement)]
    table = courses.statistics_table(rows, f"Table {sheet.number}. {declared.title}: {data}", notes)
    shown = "Convergence on validation: mean and range over seeds"
    drawn = [(f"convergence_{sheet.suffix}", shown, courses.convergence(sides))] if rows else []
    return Output(f"table_{sheet.number}_{sheet.suffix}", table, rows, statement, drawn)


def write_outputs(request: Request, made: Sequence[Output], workdir: Path) -> None:
    page = [f"# {request.paper.title}\n"]
    for output in made:
        _write_table(output, workdir)
        page.append(markdown(output.table))
        caption = [f"{topic}: {output.statement[topic]}" for topic in Statements.CAPTIONED]
        for name, title, figure in output.pictures:
            save_png(figure, workdir / "figures" / f"{name}.png", title, caption)
            page.append(f"![{escape_markdown(title)}](figures/{name}.png)\n")
    write_text(workdir / "README.md", "\n".join(page))


def _write_table(output: Output, workdir: Path) -> None:
    header = list(dict.fromkeys(key for row in output.rows for key in row))
    rows = [[*map(row.get, header), *output.statement.values()] for row in output.rows]
    write_text(workdir / f"{output.name}.csv", csv_text([*header, *output.statement], rows))
    write_text(workdir / f"{output.name}.md", markdown(output.table))
    write_text(workdir / f"{output.name}.tex", latex(output.table))
