import pytest

from qhar.cli.parsing import parse_setting, parse_value_list


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("ansatz=ry", "ry"),
        ("noise=.25", 0.25),
        (r"detector=..\my models", r"..\my models"),
        ("descriptors=hog", ["hog"]),
        ("descriptors=hog,flow", ["hog", "flow"]),
        ('descriptors=[ "hog" , flow ]', ["hog", "flow"]),
        ('options={name="a, b]"}', {"name": "a, b]"}),
        ("options={kernel=rbf, C=30, weighted=false}", {"kernel": "rbf", "C": 30, "weighted": False}),
    ],
)
def test_parse_setting_accepts_unquoted_strings(argument, expected):
    assert parse_setting(argument)[1] == expected


def test_parse_value_list_accepts_nested_lists_and_normalizes_the_name():
    assert parse_value_list("descriptors=[hog], [hog,flow]", "") == (
        "descriptors",
        [["hog"], ["hog", "flow"]],
    )
    assert parse_value_list("test-backend=aer,fake:torino", "") == ("test_backend", ["aer", "fake:torino"])
