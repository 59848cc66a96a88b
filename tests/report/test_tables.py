import csv
import io

import pytest

from qhar.report.tables import Table, format_csv, format_percent, format_quantity


def test_table_escapes_control_characters_and_markdown():
    table = Table("t", ["Class", "Value"], [["a|b\n\x1b[2J", format_percent(0.5, [0.25, 1])]])
    assert table.text().splitlines()[1] == r"a|b\n\x1b[2J  50.0 (25.0 to 100.0)"
    assert table.markdown().splitlines()[2] == r"| a\|b\\n\\x1b\[2J | 50.0 (25.0 to 100.0) |"


def test_table_preserves_unicode_spaces():
    name = "10.00\u202fAM\u3000歩く"
    assert Table("t", [name], []).text() == name


def test_latex_escapes_commands_and_brackets():
    rows = Table("t", ["Class"], [[r"\input{x} & 5%"], ["[1]"]]).latex().splitlines()
    assert rows[4:6] == [r"\textbackslash{}input\{x\} \& 5\% \\", r"{[}1{]} \\"]


def test_format_csv_escapes_formulas_but_not_numbers():
    text = format_csv([{"=name": " =1+1", "value": -0.5}, {"=name": "@x", "more": "a,b"}])
    assert list(csv.reader(io.StringIO(text))) == [
        ["'=name", "value", "more"],
        ["' =1+1", "-0.5", ""],
        ["'@x", "", "a,b"],
    ]


@pytest.mark.parametrize(
    ("value", "expected"), [(0.00312, "3.12 ms"), (999.7, "1 ks"), (12, "12 s"), (0, "0 s"), (None, "–")]
)
def test_format_quantity_uses_three_significant_figures_and_si_prefix(value, expected):
    assert format_quantity(value, "s") == expected


def test_format_percent_has_no_negative_zero():
    assert str(format_percent(-1e-9, [-0.012, 0.012], signed=True)) == "+0.0 (−1.2 to +1.2)"
