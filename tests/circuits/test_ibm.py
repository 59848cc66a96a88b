"""The IBM provider, tested with IBM's own Sampler, backend and job classes against a mock service."""

import json
import logging
import os
import pickle
import re
import subprocess
import sys
import traceback
from collections import deque
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import qiskit_ibm_runtime
import torch
from ibm_quantum_schemas.common import CompressedTensorModel
from qiskit.primitives import StatevectorSampler
from qiskit.providers.exceptions import QiskitBackendNotFoundError
from qiskit_ibm_runtime import IBMBackend, RuntimeJobV2
from qiskit_ibm_runtime.exceptions import IBMRuntimeError, RuntimeJobNotFound
from qiskit_ibm_runtime.fake_provider import FakeManilaV2
from qiskit_ibm_runtime.quantum_program.params_converters import QUANTUM_PROGRAM_PARAMS_CONVERTERS
from qiskit_ibm_runtime.utils.utils import is_isa_circuit

from qhar.circuits import QuantumLayer, dry_run, resolved
from qhar.circuits.backends import qpu
from qhar.circuits.hardware import ibm, placement
from qhar.circuits.hardware.records import JobRecord
from qhar.errors import QharError

TOKEN = "not-a-real-token-0123456789"
ROWS = torch.tensor([[1.0, 2, 3, 4], [4, -3, 2, 1], [0, 1, 0, 0]])
SHOTS = 2000


class MockService:
    """Mocks the service and its API client. Jobs are files, to outlive a process. Only readout is noisy."""

    is_local = False
    calibration_request_count = 0

    def __init__(self, directory):
        self.directory, self.fake_backend, self.job_statuses, self.on_submit = (
            Path(directory),
            FakeManilaV2(),
            {},
            lambda: None,
        )

    def install_patches(self, patch):
        patch.setattr(qiskit_ibm_runtime, "QiskitRuntimeService", self.connect)
        patch.setattr(ibm, "RATE_LIMIT_SECONDS", 0)
        patch.setattr(qpu, "MAX_JOB_EXECUTIONS", 2 * SHOTS)  # one row per job

    @property
    def submitted_jobs(self):
        return [json.loads(path.read_text()) for path in sorted(self.directory.glob("job-*"))]

    def connect(self, **options):
        self.options = options
        return self

    def active_account(self):
        return {"token": TOKEN}

    def backend(self, name):
        if name != "ibm_manila":
            raise QiskitBackendNotFoundError(name)
        backend = IBMBackend(self.fake_backend.configuration(), self, self)
        backend.name, backend._properties = name, self.fake_backend.properties()
        return backend

    def backends(self):
        return [self.backend("ibm_manila")]

    def backend_properties(self, name, **_):
        self.calibration_request_count += 1
        return self.fake_backend.properties().to_dict()

    def _run(self, program_id, inputs, options, dry_run, **_):
        assert not dry_run
        job_id = f"job-{len(self.submitted_jobs):03}"
        (self.directory / job_id).write_text(json.dumps({"inputs": inputs, "tags": options["job_tags"]}))
        self.on_submit()
        return self.job(job_id)

    def job(self, job_id):
        if not (self.directory / job_id).exists():
            raise RuntimeJobNotFound(job_id)
        return RuntimeJobV2(None, self, job_id, "executor", self)

    def jobs(self, job_tags, limit):
        return [
            self.job(f"job-{index:03}")
            for index, job in enumerate(self.submitted_jobs)
            if job["tags"] == job_tags
        ]

    def job_get(self, job_id):
        status = self.job_statuses.get(job_id, "Completed")
        return {"state": {"status": status, "reason": f"{status} for {TOKEN}"}}

    def job_results(self, job_id):
        if self.job_statuses.get(job_id) == "Failed":
            return "It broke."
        inputs = json.loads((self.directory / job_id).read_text())["inputs"]
        converter = QUANTUM_PROGRAM_PARAMS_CONVERTERS[inputs["schema_version"]]
        program, _ = converter.decoder(converter.model.model_validate(inputs))
        (item,) = program.items
        assert not is_isa_circuit(item.circuit, self.fake_backend.target)
        rng = np.random.default_rng(int(job_id[4:]))
        pub = item.circuit, item.circuit_arguments, program.shots
        bits = StatevectorSampler(seed=rng).run([pub]).result()[0].data.meas.to_bool_array(order="little")
        for step in item.circuit.get_instructions("measure"):
            calibration = self.fake_backend.properties().qubit_property(
                item.circuit.find_bit(step.qubits[0]).index
            )
            column = bits[..., item.circuit.find_bit(step.clbits[0]).index]
            flip_probability = np.where(
                column, calibration["prob_meas0_prep1"][0], calibration["prob_meas1_prep0"][0]
            )
            column ^= rng.random(column.shape) < flip_probability
        tensor = CompressedTensorModel.from_numpy(bits).model_dump(mode="json")
        return json.dumps(
            {key: inputs["quantum_program"][key] for key in ("passthrough_data", "semantic_role")}
            | {"schema_version": inputs["schema_version"], "metadata": {"chunk_timing": []}}
            | {"data": [{"results": {"meas": tensor}, "metadata": {}}]}
        )


@pytest.fixture
def service(tmp_path, monkeypatch):
    monkeypatch.setenv("QHAR_CACHE_DIR", str(tmp_path / "cache"))
    (mock_service := MockService(tmp_path)).install_patches(monkeypatch)
    return mock_service


def create_layer(backend="ibm:manila", **options):
    return QuantumLayer(**{"n_qubits": 2, "backend": backend, "shots": SHOTS, "seed": 0} | options)


def assert_matches_simulator(outputs):
    torch.testing.assert_close(outputs, QuantumLayer(2, seed=0)(ROWS), atol=0.08, rtol=0)


@pytest.mark.parametrize("name", ["ibm:manila", "ibm:ibm_manila", None])
def test_outputs_match_simulator_in_row_order(service, name):
    assert_matches_simulator(create_layer(name or service.backend("ibm_manila"))(ROWS))
    assert len(service.submitted_jobs) == 3


def test_reuploading_correlators_match_simulator_and_are_replayed(service):
    options = {"encoding": "angle", "reupload": True, "observables": ["ZZ", "XZ", "YY"]}
    outputs = create_layer(**options)(ROWS[:1, :2])
    torch.testing.assert_close(outputs, QuantumLayer(2, seed=0, **options)(ROWS[:1, :2]), atol=0.08, rtol=0)
    assert torch.equal(create_layer(max_executions=0, **options)(ROWS[:1, :2]), outputs)


def test_records_key_depends_on_observables_encoding_and_mitigation(service):
    variants = [{}, {"observables": "pairs"}, {"encoding": "angle"}, {"encoding": "angle", "reupload": True}]
    variants += [{"mitigation": "none"}, {"mitigation": "zne"}]
    assert len(
        {create_layer(**options).backend.executor.provider.records_key for options in variants}
    ) == len(variants)


@pytest.mark.parametrize("finished", [True, False])
def test_first_release_record_is_resumed(service, finished):
    first = create_layer()(ROWS[0])
    (path,) = service.directory.glob("cache/jobs/*/*")
    with np.load(path) as file:
        record = dict(file)
    p1_given_0, p0_given_1 = record["errors"] = record["errors"][0]
    del record["scale"]
    means = record.pop("parities") * (1 - p1_given_0 - p0_given_1) + p0_given_1 - p1_given_0
    np.savez(path, **record, means=means if finished else np.empty(0))
    torch.testing.assert_close(create_layer(max_executions=0)(ROWS[0]), first)
    assert len(service.submitted_jobs) == 1


@pytest.mark.parametrize("instance", [None, "mine"])
def test_service_uses_named_instance_or_open_plan(service, monkeypatch, instance):
    monkeypatch.setenv("QISKIT_IBM_INSTANCE", instance or "")
    create_layer()(ROWS[0])
    assert (service.options["instance"], service.options["plans_preference"]) == (instance, ["open"])


def test_unknown_device_error_lists_available_devices(service):
    with pytest.raises(QharError, match="no device named ibm_torino; it has ibm_manila"):
        create_layer("ibm:torino")(ROWS)


def test_calibration_is_refreshed_on_each_call(service):
    layer = create_layer()
    for calls in (1, 2):
        layer(ROWS[0])
        assert service.calibration_request_count == calls


def test_submissions_respect_rate_limit(service, monkeypatch):
    clock, times = [0.0], []
    timer = SimpleNamespace(monotonic=lambda: clock[0], sleep=lambda wait: clock.insert(0, clock[0] + wait))
    for name, value in {
        "time": timer,
        "RATE_LIMIT_SECONDS": 60,
        "_submission_times": deque(maxlen=5),
    }.items():
        monkeypatch.setattr(ibm, name, value)
    service.on_submit = lambda: times.append(clock[0])
    create_layer()(ROWS.repeat(4, 1))
    assert times == [0] * 5 + [60] * 5 + [120] * 2


def test_dry_run_submits_and_records_nothing(service):
    assert dry_run(create_layer(), len(ROWS)).jobs == 3
    assert not list(service.directory.iterdir())


def test_zne_circuits_are_charged_and_resumed(service):
    with pytest.raises(QharError, match="12,000 executions"):
        create_layer(mitigation="zne", max_executions=11_999)(ROWS[0])
    assert not service.submitted_jobs
    service.job_statuses = {"job-001": "Failed"}
    with pytest.raises(QharError, match="job-001"):
        create_layer(mitigation="zne")(ROWS[0])
    outputs = create_layer(mitigation="zne", max_executions=4000)(ROWS[0])
    torch.testing.assert_close(outputs, QuantumLayer(2, seed=0)(ROWS[0]), atol=0.2, rtol=0)
    assert sorted(int(np.load(path)["scale"]) for path in service.directory.glob("cache/jobs/*/*")) == [
        1,
        3,
        5,
    ]


def test_run_over_budget_submits_nothing(service):
    with pytest.raises(QharError, match=r"12,000 executions .* --max-executions"):
        create_layer(max_executions=11_999)(ROWS)
    assert not service.submitted_jobs


def test_budget_accumulates_over_training_steps(service):
    layer = create_layer(max_executions=9 * 2 * SHOTS, gradient="spsa")
    for _ in range(3):
        layer(ROWS[0]).sum().backward()
    with pytest.raises(QharError, match="36,000 are spent"):
        layer(ROWS[0])
    assert len(service.submitted_jobs) == 9


def test_patches_run_side_by_side_and_resume(service, monkeypatch):
    monkeypatch.setattr(qpu, "MAX_JOB_EXECUTIONS", 7 * SHOTS)  # an odd job size leaves one copy unused
    monkeypatch.setattr(placement, "MIN_RELATIVE_FIDELITY", 0.5)
    options = {"encoding": "block-amplitude", "n_patches": 3, "observables": "pairs"}
    rows, layer = torch.randn(2, 9, generator=torch.Generator().manual_seed(0)), create_layer(**options)
    outputs = layer(rows)
    torch.testing.assert_close(outputs, create_layer("torch", **options, shots=None)(rows), atol=0.09, rtol=0)
    assert sorted(sorted(copy.measured_qubits) for copy in layer.backend.executor.copies) == [[0, 1], [3, 4]]
    assert (len(service.submitted_jobs), layer.backend.budget.spent) == (2, 12 * SHOTS)

    # A run that was interrupted reads its results as they were sent, even if the placement has changed.
    for path in service.directory.glob("cache/jobs/*/*"):
        replace(JobRecord.load(path), parities=np.empty(0)).save()
    monkeypatch.setattr(placement, "MIN_RELATIVE_FIDELITY", 2)
    torch.testing.assert_close(create_layer(**options, max_executions=0)(rows), outputs)
    assert len(service.submitted_jobs) == 2


def test_rounding_of_a_degenerate_block_does_not_resubmit_its_job(service):
    options = {"n_qubits": 4, "n_layers": 0, "encoding": "block-amplitude", "n_patches": 1}
    rows = torch.eye(15)[4] + 1e-6 * torch.randn(2, 15, generator=torch.Generator().manual_seed(0))
    assert np.ptp(create_layer(**options).encoding.loader_angles(rows.double().numpy()), axis=0).max() > 0.1
    torch.testing.assert_close(*(create_layer(**options)(row) for row in rows))
    assert len(service.submitted_jobs) == 1


def test_low_fidelity_circuit_requires_allow_noisy(service):
    with pytest.raises(QharError, match=r"hardware preset .* --allow-noisy"):
        create_layer(n_qubits=5, n_layers=12)(ROWS[0])
    assert not service.submitted_jobs
    create_layer(n_qubits=5, n_layers=12, allow_noisy=True)(ROWS[0])
    assert len(service.submitted_jobs) == 1


def test_amplitude_gradient_raises_before_submission(service):
    with pytest.raises(QharError, match="would not learn"):
        create_layer()(torch.nn.Linear(4, 4)(ROWS))
    assert not service.submitted_jobs


@pytest.mark.parametrize("same_layer", [False, True])
def test_timed_out_job_resumes_without_resubmission(service, monkeypatch, same_layer):
    monkeypatch.setattr(ibm, "JOB_TIMEOUT_SECONDS", 0)
    layer, service.job_statuses = create_layer(max_executions=12_000), {"job-001": "Queued"}
    with pytest.raises(QharError, match=r"job-001 .* still queued"):
        layer(ROWS)
    service.job_statuses = {}
    assert_matches_simulator((layer if same_layer else create_layer(max_executions=0))(ROWS))
    assert len(service.submitted_jobs) == 3


@pytest.mark.parametrize(("state", "message"), [("Failed", "failed"), ("Cancelled", "was cancelled")])
def test_only_failed_or_cancelled_job_is_resubmitted(service, state, message):
    service.job_statuses = {"job-001": state}
    with pytest.raises(QharError, match=f"job-001 on ibm_manila {message}"):
        create_layer()(ROWS)
    assert_matches_simulator(create_layer()(ROWS))
    assert len(service.submitted_jobs) == 4


def test_killed_process_resumes_without_resubmission(service):
    killed = subprocess.run([sys.executable, __file__, service.directory], check=False)
    assert (killed.returncode, len(service.submitted_jobs)) == (9, 2)
    assert_matches_simulator(create_layer()(ROWS))
    assert len(service.submitted_jobs) == 3


def test_rejected_submission_is_retried_on_next_run(service, monkeypatch):
    def reject_job(**_):
        raise IBMRuntimeError("Too many jobs.")

    with monkeypatch.context() as patch:
        patch.setattr(service, "_run", reject_job)
        with pytest.raises(QharError, match="Too many jobs"):
            create_layer()(ROWS)
    assert_matches_simulator(create_layer()(ROWS))
    assert len(service.submitted_jobs) == 3


def test_records_match_within_tolerance_and_only_for_same_seed(service):
    layer, repeated_layer = create_layer(), create_layer()
    first = [layer(ROWS[0]), layer(ROWS[0])]
    assert not torch.equal(*first)
    assert all(torch.equal(repeated_layer(ROWS[0] + 1e-6), outputs) for outputs in first)
    assert len(service.submitted_jobs) == 2
    other = create_layer(seed=1)
    other.load_state_dict(layer.state_dict())
    other(ROWS[0])
    create_layer()(ROWS[1])
    assert len(service.submitted_jobs) == 4


def test_missing_job_or_corrupt_record_raises_without_resubmission(service):
    service.job_statuses = {"job-000": "Cancelled"}
    with pytest.raises(QharError):
        create_layer()(ROWS[:2])
    (record,) = service.directory.glob("cache/jobs/*/*")
    (service.directory / "job-001").unlink()
    with pytest.raises(QharError, match=f"no job job-001.*{record.name}"):
        create_layer()(ROWS[1])
    record.write_bytes(record.read_bytes()[:100])
    with pytest.raises(QharError, match=f"{record.name} is corrupt"):
        create_layer()(ROWS[1])
    assert len(service.submitted_jobs) == 1


def test_token_is_absent_from_files_logs_errors_and_pickles(service, caplog):
    layer, service.job_statuses = create_layer(service.backend("ibm_manila")), {"job-001": "Failed"}
    service.token = TOKEN
    with caplog.at_level(logging.DEBUG, "qhar"), pytest.raises(QharError, match="<token>") as caught:
        layer(ROWS)
    texts = [caplog.text, repr(layer), *traceback.format_exception(caught.value)]
    files = [path.read_bytes() for path in service.directory.glob("cache/jobs/*/*")]
    assert len(files) == 2
    assert not any(TOKEN.encode() in data for data in [*map(str.encode, texts), *files, pickle.dumps(layer)])


def test_sign_in_error_omits_token(monkeypatch):
    def reject_token(**_):
        raise ValueError(f"Bad token {TOKEN}")

    monkeypatch.setattr(qiskit_ibm_runtime, "QiskitRuntimeService", reject_token)
    with pytest.raises(QharError, match="Cannot sign in") as caught:
        create_layer()(ROWS)
    assert TOKEN not in "".join(traceback.format_exception(caught.value))


def test_missing_credentials_error_names_environment_variable(tmp_path, monkeypatch):
    monkeypatch.delenv("QISKIT_IBM_TOKEN", raising=False)
    accounts = "qiskit_ibm_runtime.accounts.management._DEFAULT_ACCOUNT_CONFIG_JSON_FILE"
    monkeypatch.setattr(accounts, str(tmp_path / "accounts.json"))
    with pytest.raises(QharError, match="Set QISKIT_IBM_TOKEN"):
        create_layer()(ROWS)


@pytest.mark.parametrize(
    ("options", "expected_key"),
    [
        ({}, "ad3ee049d25181bb"),
        ({"encoding": "staircase", "entanglement": "line", "shots": 100, "seed": 7}, "9fe5231ac5ca08e4"),
        ({"n_qubits": 2, "ansatz": "rxyz", "seed": 0}, "a5a7fc6e8877ccb2"),
    ],
)
def test_records_key_matches_earlier_releases(options, expected_key):
    layer = QuantumLayer(backend="ibm:torino", **options)
    reopened = QuantumLayer(backend="ibm:torino", **options | resolved(layer))
    assert (
        layer.backend.executor.provider.records_key
        == reopened.backend.executor.provider.records_key
        == expected_key
    )


def test_record_path_and_keys_match_earlier_releases(service):
    create_layer(encoding="angle", reupload=True, observables=["ZZ", {"XI": 0.5}], mitigation="none")(
        ROWS[0, :2]
    )
    (path,) = service.directory.glob("cache/jobs/9dd63c7ff6103923/*")
    assert re.fullmatch(r"qhar-\d+-[0-9a-f]{8}\.npz", path.name)
    assert service.submitted_jobs[0]["tags"] == [path.stem]
    with np.load(path) as record:
        assert list(record) == ["values", "errors", "scale", "job_id", "parities"]


if __name__ == "__main__":
    # Exit after the service accepts the second job, but before its id is recorded.
    mock_service = MockService(sys.argv[1])
    mock_service.install_patches(pytest.MonkeyPatch())
    mock_service.on_submit = lambda: len(mock_service.submitted_jobs) == 2 and os._exit(9)
    create_layer()(ROWS)
