import inspect
import re
import shutil
from annotationlib import Format
from pathlib import Path
from pkgutil import resolve_name

import nbclient
import nbformat
import pytest

import qhar
from qhar.settings import SETTING_NAMES

ROOT = Path(__file__).parents[1]
PAGES = [
    *ROOT.glob("*.md"),
    *ROOT.glob("docs/*.md"),
    ROOT / "circuits/README.md",
    ROOT / "features/README.md",
]
REFERENCE_NAMES = re.findall(r"auto\w+:: (.+)", (ROOT / "docs/reference.rst").read_text())


@pytest.mark.parametrize(
    ("page", "expected_output"),
    [
        ("README.md", "['carry']"),
        ("docs/practitioner.md", "carry {'carry/person0.mp4'"),
        ("docs/researcher.md", "QPU time"),
        ("docs/extending.md", "no-bands"),
    ],
)
def test_python_examples_run(videos, tmp_path, monkeypatch, capsys, page, expected_output):
    shutil.copytree(videos[0].path.parents[1], tmp_path / "clips")
    shutil.copy(videos[0].path, tmp_path / "new.mp4")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for code in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        exec(code.replace('preset="default"', 'preset="light"').replace("([a-z]+)_", r"(\w+)"), namespace)
    assert expected_output in capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_relative_links_and_anchors_resolve(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_tutorial_runs_and_displays_its_results(tmp_path):
    notebook = nbformat.read(ROOT / "docs/tutorial.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=tmp_path, extra_arguments=["--HistoryManager.enabled=False"])
    results = [out.data for cell in notebook.cells for out in cell.get("outputs", []) if "data" in out]
    assert sum("<img" in each.get("text/html", "") for each in results) == 5
    assert "'carry', 'lift', 'wave'" in results[-1]["text/plain"]


def test_every_setting_is_documented():
    text = (ROOT / "docs/python.md").read_text()
    assert [name for name in SETTING_NAMES if f"`{name}`" not in text] == []


def test_reference_lists_every_exported_name():
    listed = [*map(resolve_name, REFERENCE_NAMES)]
    assert [name for name in qhar.__all__ if getattr(qhar, name) not in listed] == []


@pytest.mark.parametrize("name", REFERENCE_NAMES)
def test_reference_entry_documents_every_parameter(name):
    entry = resolve_name(name)
    members = inspect.getmembers(entry, callable) if inspect.isclass(entry) else []
    methods = [
        member
        for key, member in members
        if key[0] != "_" and str(getattr(member, "__module__", "")).startswith("qhar")
    ]
    undocumented = []
    for documented in [entry, *filter(inspect.isroutine, methods)]:
        docstring = inspect.getdoc(documented)
        assert docstring, documented
        if not (
            inspect.isclass(documented) and issubclass(documented, Exception | dict)
        ):  # built-in signatures
            parameters = inspect.signature(documented, annotation_format=Format.STRING).parameters.keys()
            undocumented += [
                (documented.__qualname__, parameter)
                for parameter in parameters - {"self"}
                if not re.search(rf"^\s+\**{parameter}:", docstring, re.MULTILINE)
            ]
    assert undocumented == []
