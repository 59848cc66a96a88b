"""Lookup, download and SHA-256 verification of pretrained models in the Hugging Face Hub's layout."""

import hashlib
import json
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

from safetensors import SafetensorError

from qhar.data.duplicates.fingerprint import hash_file
from qhar.errors import InputError, QharError

CONFIG_FILENAME = "config.json"
PROCESSOR_FILENAMES = ("preprocessor_config.json", "processor_config.json")
METADATA_FILENAMES = (CONFIG_FILENAME, *PROCESSOR_FILENAMES)
WEIGHT_PATTERNS = ("*.safetensors", "pytorch_model*.bin")  # in order of preference


class ModelFiles(NamedTuple):
    """The files of a pretrained model on disk.

    Attributes:
        directory: The directory that contains them.
        revision: The Hub commit. For a local directory, the revision that was requested, if any.
        sha256: The hex digest of the weight and configuration files together.
    """

    directory: Path
    revision: str | None
    sha256: str


def resolve_model_files(
    source: str,
    revision: str | None = None,
    sha256: str | None = None,
    *,
    check: Callable[[Path], object] = lambda directory: None,
) -> ModelFiles:
    """Find a pretrained model's files, downloading them if necessary, and hash them.

    Args:
        source: A directory or a Hub ID. An ID is looked up in `QHAR_MODEL_DIR`, then in the Hub's cache, and
            is otherwise downloaded.
        revision: The Hub revision, or None for the default branch.
        sha256: The expected digest, or None to accept any.
        check: Called with a directory that contains the model's configuration. It may raise to reject the
            model before its weights are downloaded.

    Raises:
        ConnectionError: If the download fails.
        FileNotFoundError: If the model has no weight files, or its Hub repository has no configuration.
        InputError: If the digest differs from `sha256`.
    """
    directory = _find_local_directory(source)
    if directory is None:
        directory = _find_cached_snapshot(source, revision) or _download_snapshot(source, revision, check)
        revision = directory.name
    if not (files := _list_weight_files(directory)):
        raise FileNotFoundError(f"{directory} has no model.safetensors.")
    check(directory)
    files += [directory / name for name in METADATA_FILENAMES if (directory / name).is_file()]
    digest = hashlib.sha256(b"".join(map(hash_file, files))).hexdigest()
    verify_sha256(source, digest, sha256)
    return ModelFiles(directory, revision, digest)


def verify_sha256(source: str, actual: str, expected: str | None) -> None:
    """Raise `InputError` if the `actual` SHA-256 of the model `source` is not the `expected` one, if any."""
    if expected is not None and actual != expected:
        raise InputError(
            f"The weights of {source} are not those that this model was trained with: expected SHA-256"
            f" {expected[:12]}…; got {actual[:12]}…. Restore the original files, or retrain the model."
        )


@contextmanager
def translate_load_errors(message: str) -> Iterator[None]:
    """Re-raise a library's failure to find or read a model as a `QharError`: `message`, then the reason."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, RuntimeError, ImportError, SafetensorError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise QharError(f"{message} {reason}") from error


def _list_weight_files(directory: Path) -> list[Path]:
    return next((files for pattern in WEIGHT_PATTERNS if (files := sorted(directory.glob(pattern)))), [])


def _find_local_directory(source: str) -> Path | None:
    candidates = [Path(source).expanduser()]
    if model_directory := os.environ.get("QHAR_MODEL_DIR"):
        candidates.append(Path(model_directory).expanduser() / Path(source).name)
    return next(filter(Path.is_dir, candidates), None)


def _find_cached_snapshot(repo_id: str, revision: str | None) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    config = try_to_load_from_cache(repo_id, CONFIG_FILENAME, revision=revision)
    return Path(config).parent if isinstance(config, str) and _is_complete(Path(config).parent) else None


def _is_complete(snapshot: Path) -> bool:
    """Return whether no file is missing. Each is written atomically, but a download can stop between two."""
    if not (files := _list_weight_files(snapshot)):
        return False
    shard_match = re.search(r"-of-(\d+)\.", files[0].name)
    if shard_match and (len(files) < int(shard_match[1]) or not any(snapshot.glob("*.index.json"))):
        return False
    # timm's models have no model_type, and no processor.
    needs_processor = "model_type" in json.loads((snapshot / CONFIG_FILENAME).read_bytes())
    return not needs_processor or any((snapshot / name).is_file() for name in PROCESSOR_FILENAMES)


def _download_snapshot(repo_id: str, revision: str | None, check: Callable[[Path], object]) -> Path:
    """Download the configuration and validate it, then download the weights in one format only."""
    import huggingface_hub as hub

    with _translate_hub_errors(repo_id):
        # `snapshot_download` retries, and its first request has no timeout, so it would be slow to fail.
        info = hub.model_info(repo_id, revision=revision, timeout=hub.constants.HF_HUB_ETAG_TIMEOUT)
    filenames = [file.rfilename for file in info.siblings or []]
    available = [pattern for pattern in WEIGHT_PATTERNS if any(fnmatch(name, pattern) for name in filenames)]
    if not available or CONFIG_FILENAME not in filenames:
        raise FileNotFoundError(
            f"{repo_id} lacks a {CONFIG_FILENAME}, or weights in safetensors or torch's format."
        )

    def download_files(*patterns: str, show_progress: bool) -> Path:
        with _translate_hub_errors(repo_id), _override_progress_bars(enabled=show_progress):
            return Path(hub.snapshot_download(repo_id, revision=revision, allow_patterns=list(patterns)))

    check(download_files(*METADATA_FILENAMES, show_progress=False))
    print(f"Downloading {repo_id} to {hub.constants.HF_HUB_CACHE}", file=sys.stderr)
    return download_files(*METADATA_FILENAMES, available[0], f"{available[0]}.index.json", show_progress=True)


@contextmanager
def _translate_hub_errors(repo_id: str) -> Iterator[None]:
    """Re-raise any error as a `ConnectionError` that explains how to work offline."""
    try:
        yield
    except Exception as error:  # the Hub client propagates the errors of whichever HTTP library it uses
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ConnectionError(
            f"{repo_id} is not a directory and could not be downloaded ({reason}). To work offline, put its"
            f" files in $QHAR_MODEL_DIR/{Path(repo_id).name}/."
        ) from error


@contextmanager
def _override_progress_bars(*, enabled: bool) -> Iterator[None]:
    """Temporarily set the Hub client's global progress bar flag, which transformers also sets.

    The environment variable `HF_HUB_DISABLE_PROGRESS_BARS` takes precedence.
    """
    from huggingface_hub import constants, utils

    def set_enabled(value: bool) -> None:
        if constants.HF_HUB_DISABLE_PROGRESS_BARS is None:
            (utils.enable_progress_bars if value else utils.disable_progress_bars)()

    was_enabled = not utils.are_progress_bars_disabled()
    set_enabled(enabled)
    try:
        yield
    finally:
        set_enabled(was_enabled)
