"""Run several models on the same folds and seeds, in parallel, resuming from the cached fold runs.

An `ExperimentConfig` is an untrained model with its training subset and test backend. Its `training_key`
hashes what determines the trained model, and its `result_key` adds how it is tested. A `FoldRun` is one
config on one fold and seed; it is portable (can be cached and sent to a worker) unless its quantum backend is
paid or is a Qiskit object. It produces a `Record`: a dict of measurements, "warnings" and the "source" code's
hash, or only an "error". A feature set is the features of all clips under one `ExtractionSpec`, the
configuration of feature extraction.
"""

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from qhar.circuits import RunPlan
from qhar.circuits.hardware.noise import serialize_noise_model
from qhar.data import Clip, Dataset
from qhar.errors import InputError, QharError, QharWarning
from qhar.evaluation.measurements import Record
from qhar.evaluation.provenance import (
    build_run_metadata,
    compute_data_fingerprint,
    get_library_versions,
    get_loaded_source_hash,
    hash_source_files,
)
from qhar.evaluation.results import Evaluation
from qhar.experiments.budget import check_budget, plan_device_usage
from qhar.experiments.config import ExperimentConfig
from qhar.experiments.fold_runs import FoldRun, execute_runs, hash_training_data, read_record, write_record
from qhar.experiments.pooling_cache import PoolingCache
from qhar.features import ClipFeatures, ExtractionSpec, extract_dataset_features
from qhar.files import get_cache_directory
from qhar.results.outcome import Outcome
from qhar.results.run_metadata import RunMetadata
from qhar.splits import Folds
from qhar.stage import hash_value
from qhar.workers import Workers

MAX_RUN_COUNT = 1_000_000

type IndexedRecord = tuple[str, int, Record]  # the config's name, the run's index among its runs, the record


class ExperimentResults(NamedTuple):
    """By name: the evaluation of each config that ran, and the error of each optional one that failed."""

    evaluations: dict[str, Evaluation]
    failures: dict[str, str]


class _PendingRun(NamedTuple):
    config_name: str
    run_index: int
    cache_path: Path
    run: FoldRun


class ExperimentRunner:
    """Holds the data, folds and extracted features that the models of one experiment share.

    Args:
        data: The labelled clips.
        protocol: One of `qhar.splits.PROTOCOLS`; None is the data's default.
        n_folds: For the k-fold protocols.
        seeds: Each seeds the models, and the folds if the protocol is random.
        workers: Where extraction and training run.
        command: The call or command line that reproduces the experiment.

    Attributes:
        data: The clips whose features every model so far could extract. A skipped clip is dropped for all.
        folds: The folds of each seed.
    """

    def __init__(
        self,
        data: Dataset,
        *,
        protocol: str | None,
        n_folds: int,
        seeds: Sequence[int],
        workers: Workers,
        command: str,
    ) -> None:
        self.protocol, self.n_folds, self.seeds = protocol, n_folds, tuple(seeds)
        self.workers, self.command = workers, command
        self._feature_sets: list[tuple[ExtractionSpec, dict[Clip, ClipFeatures]]] = []
        self._set_data(data)

    def get_features(self, spec: ExtractionSpec) -> list[ClipFeatures]:
        """Return features of each clip that include everything in `spec`, extracting them if necessary."""
        _, features = self._feature_sets[self._get_feature_set_index(spec)]
        return [features[clip] for clip in self.data]

    def run(
        self, configs: Mapping[str, ExperimentConfig], *, optional: Collection[str] = ()
    ) -> ExperimentResults:
        """Train and test each config on every fold. A failure raises, unless that config is in `optional`."""
        if (run_count := len(configs) * sum(map(len, self.folds.values()))) > MAX_RUN_COUNT:
            raise InputError(
                f"This experiment would train {run_count:,} models; the limit is {MAX_RUN_COUNT:,}."
            )
        check_budget([run for config in configs.values() for run in self._build_runs(config)])

        configs_by_feature_set: dict[int, dict[str, ExperimentConfig]] = {}
        failures: dict[str, str] = {}
        for name, config in configs.items():
            try:
                index = self._get_feature_set_index(config.model.extraction_spec)
                configs_by_feature_set.setdefault(index, {})[name] = config
            except QharError as error:
                if name not in optional:
                    raise
                failures[name] = str(error)

        records: dict[str, dict[int, Record]] = {name: {} for name in configs}
        for group in configs_by_feature_set.values():
            for name, index, record in self._iter_records(group, failures):
                if "error" in record and name not in optional:
                    raise QharError(record["error"])
                if "error" in record:
                    failures.setdefault(name, record["error"])
                records[name][index] = record
        completed = {
            name: [r for _, r in sorted(records[name].items())] for name in configs if name not in failures
        }
        for message in dict.fromkeys(m for each in completed.values() for r in each for m in r["warnings"]):
            warnings.warn(message, QharWarning, stacklevel=3)
        evaluations = {name: self._build_evaluation(configs[name], completed[name]) for name in completed}
        return ExperimentResults(evaluations, failures)

    def dry_run(self, configs: Mapping[str, ExperimentConfig]) -> RunPlan:
        """Estimate what `run` would send to real or simulated quantum devices."""
        return plan_device_usage([run for config in configs.values() for run in self._build_runs(config)])

    def build_metadata(self, config: ExperimentConfig) -> RunMetadata:
        """Describe the settings, protocol and data with which `config` runs."""
        folds, model, noise_model = self.folds[self.seeds[0]], config.model, config.test_backend.noise_model
        test_backend = {"backend": config.test_backend.name} if "backend" in config.test_overrides else {}
        return replace(
            build_run_metadata(
                model.settings, model.runtime, self.data, self._data_fingerprint, self.command
            ),
            protocol=folds.name,
            protocol_description=folds.description,
            folds=len(folds),
            seeds=list(self.seeds),
            testing=config.test_overrides | test_backend,
            noise_model=noise_model and serialize_noise_model(noise_model),
            **asdict(config.subset),
        )

    @cached_property
    def _data_fingerprint(self) -> str:
        return compute_data_fingerprint(self.data)

    def _set_data(self, data: Dataset) -> None:
        self.data = data
        vars(self).pop("_data_fingerprint", None)
        self.folds: dict[int, Folds] = {
            seed: data.folds(self.protocol, n_folds=self.n_folds, seed=seed, jobs=self.workers.jobs)
            for seed in self.seeds
        }

    def _get_feature_set_index(self, spec: ExtractionSpec) -> int:
        """Variants that only omit descriptors reuse the features of the full model."""
        for index, (extracted_spec, _) in enumerate(self._feature_sets):
            if extracted_spec.is_superset_of(spec):
                return index
        usable, features = extract_dataset_features(self.data, spec, self.workers)
        self._feature_sets.append((spec, dict(zip(usable, features, strict=True))))
        if len(usable) < len(self.data):
            self._set_data(usable)
        return len(self._feature_sets) - 1

    def _build_runs(self, config: ExperimentConfig) -> list[FoldRun]:
        runtime, runs = replace(config.model.runtime, jobs=1), list[FoldRun]()
        for seed, folds in self.folds.items():
            settings = config.model.settings.replace(seed=seed)
            for fold in folds:
                # `not runs`: only the first run records the training details that a report plots.
                runs.append(FoldRun(settings, runtime, config.test_overrides, fold, config.subset, not runs))
        return runs

    def _build_evaluation(self, config: ExperimentConfig, records: list[Record]) -> Evaluation:
        test_indices = {seed: [i for fold in folds for i in fold.test] for seed, folds in self.folds.items()}
        tracks = [clip.tracks for clip in self.get_features(config.model.extraction_spec)]
        outcome = Outcome.from_records(self.data, self.data.classes, test_indices, records, tracks)
        return Evaluation(self.build_metadata(config), outcome, config.model.circuit)

    def _iter_records(
        self, configs: dict[str, ExperimentConfig], failures: Collection[str]
    ) -> Iterator[IndexedRecord]:
        """Yield every record of `configs`, which share a feature set: cached ones first, then new ones.

        Runs that differ only in how they are tested form one job, and share one training.
        """
        clips = self.get_features(next(iter(configs.values())).model.extraction_spec)
        execute = partial(execute_runs, self.data, clips, PoolingCache() if len(configs) > 1 else None)
        # After an edit under a live notebook, either the loaded code or the code on disk may run.
        code_hashes = [get_loaded_source_hash(), hash_source_files(), get_library_versions()]
        shared_hash = hash_value([code_hashes, hash_training_data(self.data, clips)])
        jobs: dict[tuple[str, int], list[_PendingRun]] = {}
        for name, config in configs.items():
            inputs_hash = hash_value([shared_hash, config.result_key])
            for index, run in enumerate(self._build_runs(config)):
                path = run.get_cache_path(inputs_hash)
                if run.is_portable and (record := read_record(path)):
                    yield name, index, record
                else:
                    jobs.setdefault((config.training_key, index), []).append(
                        _PendingRun(name, index, path, run)
                    )

        portable_jobs = []
        for job in sorted(jobs.values(), key=lambda job: job[0].run_index):  # by fold, for the pooling cache
            if all(pending.run.is_portable for pending in job):
                portable_jobs.append(job)
            elif job := [pending for pending in job if pending.config_name not in failures]:
                yield from self._store_records(job, *Workers(1).map(execute, [[p.run for p in job]], ""))
        results = self.workers.map(
            execute, [[p.run for p in job] for job in portable_jobs], "Training and testing"
        )
        for job, records in zip(portable_jobs, results, strict=True):
            yield from self._store_records(job, records)

    def _store_records(self, job: list[_PendingRun], records: list[Record]) -> Iterator[IndexedRecord]:
        """Cache and yield each record. One from a worker that runs other code is never cached."""
        for (name, index, path, run), record in zip(job, records, strict=True):
            if record.get("source") == get_loaded_source_hash():
                if run.is_portable:
                    _write_record_or_warn(path, record)
            elif "source" in record and self.workers.cluster:
                raise QharError(
                    "A worker of the cluster runs other qhar code. Install the same on every machine."
                )
            yield name, index, record


def _write_record_or_warn(path: Path, record: Record) -> None:
    try:
        write_record(path, record)
    except InputError, OSError:
        record["warnings"].append(
            f"This run cannot be resumed, because {get_cache_directory()} is full or read-only; set"
            " QHAR_CACHE_DIR to another directory."
        )
