"""Lookup of built-in, registered and installed stages."""

import json
from collections import defaultdict

import pytest

from qhar import registry
from qhar.errors import InputError, QharError
from qhar.registry import Registry, list_registered_stages


@pytest.fixture
def codecs(monkeypatch):
    monkeypatch.setattr(registry, "_REGISTERED_STAGES", defaultdict(dict))
    return Registry("codec", {"json": "json:dumps", "absent": "no_such_module:dumps"})


@pytest.fixture
def installed_plugin(tmp_path, monkeypatch):
    """Put a distribution with three entry points on `sys.path`."""
    (dist_info := tmp_path / "codecs_plugin-1.0.dist-info").mkdir()
    (dist_info / "METADATA").write_text("Name: codecs-plugin\nVersion: 1.0\n")
    (dist_info / "entry_points.txt").write_text(
        "[qhar.codecs]\nparse = json:loads\njson = json:loads\nbroken = no_such_module:loads\n"
    )
    monkeypatch.syspath_prepend(tmp_path)


def test_built_in_stage_is_imported_only_on_lookup(codecs):
    assert "absent" in codecs
    assert codecs["json"] is json.dumps


def test_registering_name_again_replaces_stage(codecs: Registry):
    codecs.register_stage("custom", min)
    codecs.register_stage("custom", max)
    assert codecs["custom"] is max
    assert list_registered_stages() == [max]


@pytest.mark.parametrize("name", ["json", "", "a b", "a:b", "a.b", "../a", "-a", "a\n", "a" * 65, None])
def test_registration_rejects_built_in_or_malformed_name(codecs: Registry, name):
    with pytest.raises(InputError, match="name"):
        codecs.register_stage(name, min)


@pytest.mark.parametrize("name", ["custom", "json:loads", "json.loads", None, []])
def test_unknown_name_is_not_imported_and_error_lists_choices(codecs, name):
    assert name not in codecs
    with pytest.raises(InputError, match=r"no codec named .* json, absent\..*register.*install") as exc_info:
        codecs[name]
    assert repr(name) in str(exc_info.value)


def test_entry_points_have_lowest_precedence(codecs: Registry, installed_plugin):
    codecs.register_stage("custom", min)
    assert list(codecs) == ["json", "absent", "custom", "broken", "parse"]
    assert (codecs["parse"], codecs["json"]) == (json.loads, json.dumps)
    codecs.register_stage("parse", max)
    assert codecs["parse"] is max


def test_load_error_names_entry_point(codecs, installed_plugin):
    with pytest.raises(QharError, match=r"'broken' \(no_such_module:loads\)"):
        codecs["broken"]


def test_lookup_of_known_name_does_not_scan_entry_points(codecs: Registry, monkeypatch):
    monkeypatch.delattr("importlib.metadata.entry_points")
    codecs.register_stage("custom", min)
    assert (codecs["json"], codecs["custom"]) == (json.dumps, min)
