from markdown_it import MarkdownIt

from jaxhar.report.tables import Table, csv_text, latex, markdown, plain_text

MARKUP = r"a|b <i>*c*</i> _d_ [e](f) 5% \input{x} cnn_esn"
TABLE = Table("T & U", ["name", "score"], [[MARKUP, "9.5 ± 1"], ["b", "10"]], ["--seeds 2"])


def test_markdown_cells_stay_text():
    html = MarkdownIt().enable("table").render(markdown(TABLE))
    assert f"<td>{MARKUP.replace('<', '&lt;').replace('>', '&gt;')}</td>" in html
    assert html.count("<td") == 4


def test_latex_cells_stay_text():
    text = latex(TABLE)
    assert r"5\% \textbackslash{}input\{x\} cnn\_esn & 9.5 $\pm$ 1 \\" in text
    assert r"\caption{T \& U}" in text
    assert "-{}-seeds" in text


def test_plain_text_lines_up():
    table = Table("", ["name", "score"], [["a", "9"], ["longer", "10"]])
    assert plain_text(table) == "name    score\na           9\nlonger     10"


def test_csv_escapes_formulas_but_not_numbers():
    row = ["=1+1", " @x", "-2+3", "-1", "+0.5", -2.5, "a,b"]
    assert csv_text(["h"], [row]) == "h\n'=1+1,' @x,'-2+3,-1,+0.5,-2.5,\"a,b\"\n"
