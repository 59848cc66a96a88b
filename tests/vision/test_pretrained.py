import io
import json
import socket
import sys
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub as hub
import pytest

from qhar.errors import InputError, QharError
from qhar.features.backbones import resolve_backbone_version
from qhar.vision.pretrained import resolve_model_files

REPO_ID, REVISION = "maker/net", "a" * 40
FILES = {
    "config.json": json.dumps({"model_type": "vit"}),
    "preprocessor_config.json": "{}",
    "model.safetensors.index.json": "{}",
    "model-00001-of-00002.safetensors": "first",
    "model-00002-of-00002.safetensors": "second",
}


def write_files(directory, files):
    directory.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (directory / name).write_text(text)
    return directory


@pytest.fixture(autouse=True)
def snapshot_directory(tmp_path, monkeypatch):
    """Use an empty Hub cache, and return the model's snapshot directory in it."""
    monkeypatch.delenv("QHAR_MODEL_DIR", raising=False)
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(hub.constants, "HF_HUB_DISABLE_PROGRESS_BARS", None)
    return tmp_path / "hub/models--maker--net/snapshots" / REVISION


@pytest.fixture
def fake_hub(snapshot_directory, monkeypatch):
    """Replace the Hub client with a fake that serves its `files` and keeps a `request_count`."""
    fake = SimpleNamespace(files=FILES | {"pytorch_model.bin": "unused"}, request_count=0)

    def model_info(name, **options):
        fake.request_count += 1
        return SimpleNamespace(siblings=[SimpleNamespace(rfilename=file) for file in fake.files])

    def snapshot_download(name, revision, allow_patterns):
        fake.request_count += 1
        matching = [file for file in fake.files if any(map(Path(file).match, allow_patterns))]
        return str(
            write_files(snapshot_directory, {file: fake.files[file] for file in hub.utils.tqdm(matching)})
        )

    monkeypatch.setattr(hub, "model_info", model_info)
    monkeypatch.setattr(hub, "snapshot_download", snapshot_download)
    return fake


def test_download_shows_progress_and_second_lookup_is_silent_and_offline(
    fake_hub, snapshot_directory, monkeypatch
):
    hub.utils.disable_progress_bars()
    monkeypatch.setattr(sys, "stderr", stderr_buffer := io.StringIO())
    weights = resolve_model_files(REPO_ID, REVISION)
    assert weights[:2] == (snapshot_directory, REVISION)
    assert {file.name for file in snapshot_directory.iterdir()} == set(FILES)
    assert f"Downloading {REPO_ID}" in stderr_buffer.getvalue()
    assert "100%" in stderr_buffer.getvalue()
    before = fake_hub.request_count, stderr_buffer.getvalue()
    assert resolve_model_files(REPO_ID, REVISION, weights.sha256) == weights
    assert (fake_hub.request_count, stderr_buffer.getvalue()) == before


@pytest.mark.parametrize("missing_filename", FILES)
def test_interrupted_download_is_completed(fake_hub, snapshot_directory, tmp_path, missing_filename):
    write_files(snapshot_directory, {name: text for name, text in FILES.items() if name != missing_filename})
    assert (
        resolve_model_files(REPO_ID, REVISION).sha256
        == resolve_model_files(str(write_files(tmp_path / "complete", FILES))).sha256
    )
    assert (snapshot_directory / missing_filename).is_file()


def test_unsupported_backbone_is_rejected_before_weights_are_downloaded(fake_hub, snapshot_directory):
    fake_hub.files["config.json"] = json.dumps({"model_type": "bert"})
    with pytest.raises(QharError, match="Backbones are"):
        resolve_backbone_version(REPO_ID)
    assert not list(snapshot_directory.glob("*.safetensors"))


def test_model_directory_takes_precedence_and_is_verified_by_same_hash(fake_hub, tmp_path, monkeypatch):
    sha256 = resolve_model_files(REPO_ID, REVISION).sha256
    local_directory = write_files(tmp_path / "models/net", FILES)
    monkeypatch.setenv("QHAR_MODEL_DIR", str(local_directory.parent))
    assert resolve_model_files(REPO_ID, REVISION, sha256) == (local_directory, REVISION, sha256)
    write_files(local_directory, {"model-00001-of-00002.safetensors": "other weights"})
    with pytest.raises(InputError, match="SHA-256"):
        resolve_model_files(REPO_ID, REVISION, sha256)


@pytest.mark.parametrize("is_listening", [False, True], ids=["refusing", "unresponsive"])
def test_unreachable_hub_raises_connection_error_with_offline_instructions(monkeypatch, is_listening):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if is_listening:
            server.listen()
        api = hub.HfApi(endpoint=f"http://127.0.0.1:{server.getsockname()[1]}", token=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(hub, "model_info", api.model_info)
        monkeypatch.setattr(hub.constants, "HF_HUB_ETAG_TIMEOUT", 0.1)
        with pytest.raises(ConnectionError, match=r"could not be downloaded.*QHAR_MODEL_DIR/net/"):
            resolve_model_files(REPO_ID, REVISION)
