import linecache
import os
import subprocess
import sys
import uuid

import cloudpickle
import pytest
from sklearn.linear_model import LogisticRegression

from qhar.code_hash import hash_code
from qhar.stage import hash_package_files

PROGRAM = """
import functools
from dataclasses import dataclass

import numpy as np
import torch
from sklearn.svm import SVC

GAIN = 2.0
UNUSED = 1
SIZES = [4, 8]
OPTIONS = {"mode": "fast"}
KERNEL = np.array([1, 2, 1])
BIAS = torch.tensor([0.25])
MODEL = SVC(C=10)
SQUASH = np.tanh
SEEN, LOG, CALLS = {}, [], 0

@dataclass(frozen=True)
class Window:
    width: int = 16

WINDOW = Window(width=32)

@functools.cache
def cached(n):
    return n + 100

@torch.no_grad()
def decorated(x):
    return x - 200

def even(n):
    return n == 0 or odd(n - 1)

def odd(n):
    return n != 0 and even(n - 1)

def scaler(factor):
    count = 0
    def scale(x):
        nonlocal count
        count += 1
        return factor * x
    return scale

triple = scaler(3)

class Base:
    GAIN = None

    def offset(self):
        return 300

class Stage(Base):
    bins = 9
    calls = 0
    memo = {}

    def __init__(self, bins=None):
        if bins:
            self.bins = bins

    @property
    def size(self):
        return 400

    @staticmethod
    def low():
        return 500

    @classmethod
    def high(cls):
        return 600

    def run(self, x, power=7, *, floor=0.5):
        global CALLS
        CALLS += 1
        type(self).calls += 1
        LOG.append(x)
        Base.GAIN = GAIN
        SEEN[x] = self.memo[x] = x in {"a", "b", "c"}
        parts = [GAIN * size for size in SIZES], OPTIONS, KERNEL, BIAS, MODEL, SQUASH, WINDOW
        return parts, cached(x), decorated(x), even(x), triple(x), super().offset()
"""
EDITS = {
    "GAIN = 2.0": "GAIN = 2.5",
    "[4, 8]": "[4, 16]",
    '"fast"': '"slow"',
    "[1, 2, 1]": "[1, 4, 1]",
    "0.25": "0.75",
    "C=10": "C=1",
    "np.tanh": "np.sin",
    "width=32": "width=64",
    "n + 100": "n - 100",
    "x - 200": "x - 201",
    "n != 0": "n > 0",
    "scaler(3)": "scaler(4)",
    "300": "301",
    "bins = 9": "bins = 12",
    "400": "401",
    "500": "501",
    "600": "601",
    "power=7": "power=8",
    "floor=0.5": "floor=0.1",
    "GAIN * size": "GAIN + size",
}


def define_stage(program, *, has_source=True, **namespace):
    """Execute `program` and return its `Stage`. With `has_source`, register the text as a notebook does."""
    filename = f"<cell {uuid.uuid4()}>"
    if has_source:
        linecache.cache[filename] = (len(program), None, program.splitlines(keepends=True), filename)
    exec(compile(program, filename, "exec"), namespace)
    return namespace["Stage"]


def run_python(*arguments, **environment):
    command = [sys.executable, "-B", *arguments]
    return subprocess.check_output(command, env=os.environ | environment, text=True).split()


@pytest.mark.parametrize(
    "context", [{"has_source": False}, {"__name__": "__main__"}], ids=["exec", "notebook"]
)
@pytest.mark.parametrize("original", EDITS)
def test_editing_a_referenced_definition_changes_the_hash(original, context):
    edited = PROGRAM.replace(original, EDITS[original])
    assert hash_code(define_stage(edited, **context)) != hash_code(define_stage(PROGRAM, **context))


@pytest.mark.parametrize("has_source", [True, False])
def test_comments_line_numbers_and_unreferenced_code_do_not_change_the_hash(has_source):
    edited = "# A comment\n\n" + PROGRAM.replace("UNUSED = 1", "UNUSED = 2\n\n")
    first, second = (define_stage(program, has_source=has_source) for program in (edited, PROGRAM))
    assert hash_code(first) == hash_code(second)


def test_counters_and_caches_do_not_change_the_hash():
    stage = define_stage(PROGRAM)
    expected = hash_code(stage)
    stage().run(4)
    assert stage.calls == 1
    assert hash_code(stage) == expected


def test_script_stage_has_the_same_cache_keys_in_every_run_and_in_its_workers(tmp_path):
    pickle_path = str(tmp_path / "spec.pickle")
    script_suffix = f"""
import cloudpickle, pathlib, qhar

class Counting(Stage, qhar.Descriptor):
    pass

spec = qhar.Recognizer(descriptors=[Counting]).extraction_spec
pathlib.Path({pickle_path!r}).write_bytes(cloudpickle.dumps(spec))
Counting().run(4)
print(qhar.Recognizer(descriptors=[Counting]).extraction_spec.stage_keys["Counting"])
"""
    worker = f"""
import pickle
print(pickle.load(open({pickle_path!r}, "rb")).stage_keys["Counting"])
"""
    program = PROGRAM.replace("@functools.cache", "")  # a script's cached function cannot be pickled
    program = program.replace("bins=None", "bins=12")
    (script := tmp_path / "script.py").write_text(program + script_suffix)
    first_run, second_run = (run_python(script, PYTHONHASHSEED=seed) for seed in "12")
    assert first_run == second_run == run_python("-c", worker, PYTHONHASHSEED="3")


def test_stage_without_mutable_state_has_the_same_hash_after_pickling():
    program = PROGRAM[: PROGRAM.index("@functools.cache")] + "def Stage(x): return GAIN * x + WINDOW.width"
    stage = define_stage(program, __name__="__main__")
    worker = (
        f"import pickle, qhar.code_hash as h; print(h.hash_code(pickle.loads({cloudpickle.dumps(stage)!r})))"
    )
    assert run_python("-c", worker) == [hash_code(stage)]


def test_scikit_learn_class_has_the_same_hash_before_and_after_fitting():
    expected = hash_code(LogisticRegression)
    LogisticRegression().fit([[0], [1]], [0, 1])
    assert hash_code(LogisticRegression) == expected


@pytest.fixture
def hash_with_package(tmp_path, monkeypatch):
    """Hash the `Stage` of a program, with a package `kit` of the given gain and version in `directory`."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def compute_hash(program, directory, gain, version="1", **context):
        package_name = f"kit_{tmp_path.name}"
        package = tmp_path / directory / package_name
        package.mkdir(parents=True, exist_ok=True)
        (package / "__init__.py").write_text(f"__version__ = {version!r}")
        (package / "helpers.py").write_text(f"GAIN = {gain}\ndef boost(x): return GAIN * x")
        (package / "plugin.py").write_text("def Stage(x):\n from . import helpers\n return helpers.boost(x)")
        monkeypatch.syspath_prepend(package.parent)
        try:
            return hash_code(define_stage(program.replace("kit", package_name), **context))
        finally:
            for name in [name for name in sys.modules if name.startswith(package_name)]:
                del sys.modules[name]

    return compute_hash


@pytest.mark.parametrize("has_source", [True, False])
@pytest.mark.parametrize(
    "program",
    [
        "from kit.helpers import boost\ndef Stage(x): return boost(x)",
        "from kit import helpers\ndef Stage(x): return helpers.GAIN * x",
        "import kit.helpers\ndef Stage(x): return kit.helpers.boost(x)",
        "def Stage(x):\n from kit.helpers import boost\n return boost(x)",
        "def Stage(x):\n from kit import helpers\n return helpers.boost(x)",
    ],
)
def test_references_into_user_modules_are_followed(hash_with_package, program, has_source):
    first, same, edited = (hash_with_package(program, "project", g, has_source=has_source) for g in (1, 1, 2))
    assert first == same != edited


def test_installed_library_is_hashed_by_version_only(hash_with_package):
    program = "from kit.helpers import boost\ndef Stage(x): return boost(x)"
    first, edited = (hash_with_package(program, "site-packages", gain) for gain in (1, 2))
    assert first == edited != hash_with_package(program, "site-packages", 1, version="2")


def test_installed_stage_is_followed_within_its_package(hash_with_package):
    first, same, edited = (
        hash_with_package("from kit.plugin import Stage", "site-packages", gain) for gain in (1, 1, 2)
    )
    assert first == same != edited


def test_cache_key_pattern_that_matches_no_file_raises():
    with pytest.raises(FileNotFoundError, match=r"vision/missing\.py"):
        hash_package_files("stage.py", "vision/missing.py")
