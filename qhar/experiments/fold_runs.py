"""The unit of work of an experiment: train and test one model on one fold, with one seed.

A run returns a JSON-compatible record of its measurements, or only an "error". Records are cached on disk.

A record has each test clip's "probabilities" and rejection "reasons", the run times, the model's size, and
the hash of the qhar code that produced it ("source"). `ClipFeatures` are a clip's extracted per-frame
features, of which `select_features` keeps those that one model uses. `PoolingCache` reuses their pooling into
one vector for each clip. A backend is the simulator or device that runs the quantum circuit.
"""

import json
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from qhar.circuits import BackendSpec
from qhar.core.configuration import get_backend_spec, parse_keywords
from qhar.core.methods import build_method
from qhar.core.model import TrainedModel, train_model
from qhar.data import Dataset
from qhar.errors import QharError, collect_warnings
from qhar.evaluation.measurements import (
    Record,
    get_classifier_state,
    record_predictions,
    record_size,
    record_training_details,
)
from qhar.evaluation.provenance import get_loaded_source_hash
from qhar.experiments.config import TrainingSubset
from qhar.experiments.pooling_cache import PoolingCache
from qhar.features import ClipFeatures
from qhar.files import atomic_write, get_cache_directory
from qhar.settings import Runtime, Settings
from qhar.splits import Fold
from qhar.stage import hash_value
from qhar.state import hash_arrays


@dataclass(frozen=True)
class FoldRun:
    """A picklable description of one run.

    Attributes:
        test_overrides: The `backend`, `shots` and `mitigation` for testing, where they differ from training.
        records_details: Also record the training history and fuzzy weights, for the report.
    """

    settings: Settings
    runtime: Runtime
    test_overrides: dict[str, Any]
    fold: Fold
    subset: TrainingSubset
    records_details: bool = False

    @property
    def training_backend(self) -> BackendSpec:
        return get_backend_spec(self.settings, self.runtime)

    @property
    def test_configuration(self) -> tuple[Settings, Runtime]:
        return parse_keywords(self.settings, self.runtime, self.test_overrides)

    @property
    def is_portable(self) -> bool:
        """False for a paid backend or a Qiskit object: such a run is neither cached nor sent to a worker."""
        test_backend = self.test_overrides.get("backend", self.training_backend)
        return self.training_backend.is_portable and test_backend.is_portable

    def get_cache_path(self, inputs_hash: str) -> Path:
        """Return the path of the run's record. `inputs_hash` covers its model, code and data."""
        fold = [indices.tolist() for indices in vars(self.fold).values()]
        key = hash_value([inputs_hash, self.settings.seed, fold, self.records_details])
        return get_cache_directory() / "cells" / key[:2] / f"{key}.json"


def execute_runs(
    data: Dataset, clips: Sequence[ClipFeatures], cache: PoolingCache | None, runs: Sequence[FoldRun]
) -> list[Record]:
    """Train one model and return a record for each of `runs`, which differ only in their `test_overrides`.

    Warnings go into the records, so that they reach the user from a worker or from the cache.
    """
    try:
        with collect_warnings() as training_warnings:
            model, training_record = _train_on_fold(data, clips, cache, runs[0])
    except QharError as error:
        return [{"error": str(error)}] * len(runs)
    test_clips = [model.extraction_spec.select_features(clips[index]) for index in runs[0].fold.test]
    records: list[Record] = []
    for run in runs:
        try:
            with collect_warnings() as test_warnings:
                tested = model.with_settings(*run.test_configuration) if run.test_overrides else model
                record = training_record | record_predictions(tested, test_clips, data.classes)[1]
            messages = sorted({*training_warnings, *test_warnings})
            records.append(record | {"warnings": messages, "source": get_loaded_source_hash()})
        except QharError as error:
            records.append({"error": str(error)})
    return records


def hash_training_data(data: Dataset, clips: Sequence[ClipFeatures]) -> str:
    """Hash the labels, subjects and extracted features, which covers the code and settings of extraction."""
    hashes = []
    for clip, features in zip(data, clips, strict=True):
        skeleton = features.skeleton and (features.skeleton.layout, features.skeleton.rate)
        hashes.append(hash_arrays(dict(features.iter_arrays()), repr((clip.label, clip.subject, skeleton))))
    return hash_value(hashes)


def read_record(path: Path) -> Record | None:
    """Return the cached record, or None if it is missing or fails its checksum."""
    try:
        entry = json.loads(path.read_bytes())
        return entry["record"] if entry["sha256"] == hash_value(entry["record"]) else None
    except OSError, ValueError, KeyError, TypeError:
        return None


def write_record(path: Path, record: Record) -> None:
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(
            json.dumps({"sha256": hash_value(record), "record": record}), encoding="utf-8"
        )


def _train_on_fold(
    data: Dataset, clips: Sequence[ClipFeatures], cache: PoolingCache | None, run: FoldRun
) -> tuple[TrainedModel, Record]:
    indices, training_data = _select_training_data(data, run)
    spec = build_method(run.settings, run.runtime).build_extraction_spec()
    training_clips = [spec.select_features(clips[index]) for index in indices]
    memoize = partial(cache.get_or_compute, indices) if cache else None

    def get_time() -> float:
        # A cache hit is charged its original cost, so that training times are comparable.
        return time.perf_counter() + (cache.saved_seconds if cache else 0)

    start_time = get_time()
    model = train_model(run.settings, run.runtime, training_data, training_clips, memoize)
    return model, {
        "train_seconds": get_time() - start_time,
        "clips_per_class": len(training_data.select_split("train")) / len(model.classes),
        "state_hash": hash_arrays(get_classifier_state(model)),
        **record_size(model),
        **(record_training_details(model) if run.records_details else {}),
    }


def _select_training_data(data: Dataset, run: FoldRun) -> tuple[list[int], Dataset]:
    """Apply the run's subset. Return the indices of its clips, and those clips marked "train" or "val"."""
    rng = np.random.default_rng([run.settings.seed, *run.fold.train.tolist()])
    labels, train, subset = np.array(data.labels, dtype=object), run.fold.train, run.subset
    if subset.train_share < 1 or subset.clips_per_class:  # subsets are nested, and each keeps every class
        shuffled = rng.permutation(train)
        by_class = [shuffled[labels[shuffled] == label] for label in data.classes]
        kept = [
            m[: math.ceil(subset.train_share * len(m) - 1e-9)][: subset.clips_per_class] for m in by_class
        ]
        train = np.sort(np.concatenate(kept))
    if subset.shuffle_labels:
        for indices in (train, run.fold.val):
            labels[indices] = rng.permutation(labels[indices])
    clips = [replace(data[index], label=labels[index], split="train") for index in train]
    clips += [replace(data[index], label=labels[index], split="val") for index in run.fold.val]
    return [*train, *run.fold.val], replace(data, clips=tuple(clips))
