"""The provider for IBM Quantum Platform, in job mode.

Every job is recorded on disk before submission, under `<cache>/jobs/<records_key>/`. A repeated run matches
its jobs to those records: it reuses finished results, waits for pending jobs, and submits only the rest.

A *job* is one transpiled circuit, in one or more `copies` side by side, with a table of angles, each row of
which is sampled `shots` times. Its `JobRecord` matches a job with the same angles and noise amplification,
and stores the `job_id`, the qubits' `readout_errors` (bit-flip probabilities) and the resulting mean
`parities`. A *parity* is the product of the ±1 outcomes of the qubits in a bit mask. `request.authorize_jobs`
charges the budget, or raises to refuse the jobs.
"""

import hashlib
import logging
import os
import time
from collections import deque
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from qiskit.providers import BackendV2
from qiskit.providers.exceptions import JobTimeoutError, QiskitBackendNotFoundError

from qhar.circuits.hardware.placement import merge_copies
from qhar.circuits.hardware.provider import (
    Job,
    Provider,
    RunRequest,
    compute_mean_parities,
    count_bit_strings,
)
from qhar.circuits.hardware.records import JobRecord
from qhar.errors import InputError, QharError, import_optional
from qhar.files import get_cache_directory

JOB_TIMEOUT_SECONDS = 6 * 3600
RATE_LIMIT_JOBS, RATE_LIMIT_SECONDS = 5, 60  # the service's limit on submissions per time window

_submission_times: deque[float] = deque(maxlen=RATE_LIMIT_JOBS)  # of this process, by `time.monotonic`

logger = logging.getLogger("qhar")


class IBMProvider(Provider):
    """Runs resumable jobs on an IBM device.

    Args:
        backend: An `IBMBackend`, or a device name, which is connected to on first use.
        experiment_id: Distinguishes this layer's job records from those of other circuits and seeds.
    """

    runs_copies = True

    def __init__(self, backend: Any, experiment_id: str) -> None:
        import_optional("qiskit_ibm_runtime", extra="ibm")
        if isinstance(backend, str):
            self.name = f"ibm_{backend.lower().removeprefix('ibm_')}"
        else:
            self.name, self.backend = backend.name, backend
        self.records_key = hashlib.sha256(f"{self.name} {experiment_id}".encode()).hexdigest()[:16]
        # Each record is used once, so that a second identical call gets new shots, as on any backend.
        self.consumed_paths: set[Path] = set()

    @cached_property
    def backend(self) -> BackendV2:
        return _connect_to_device(self.name)

    def __getstate__(self) -> dict[str, Any]:
        """Omit `backend`, whose connection holds the user's token."""
        return {name: value for name, value in vars(self).items() if name != "backend"}

    def run_jobs(self, request: RunRequest) -> list[np.ndarray]:
        from qiskit_ibm_runtime.exceptions import IBMError

        try:
            records = self._match_records(request)
            unsent = [
                (job, record) for job, record in zip(request.jobs, records, strict=True) if not record.job_id
            ]
            if unsent:
                request.authorize_jobs([job for job, _ in unsent])
            for job, record in unsent:
                self._submit_job(record, job, request.shots)
            for record in records:
                if not record.parities.size:
                    self._wait_for_result(record, request.parity_masks)
        except (IBMError, OSError) as error:
            raise QharError(
                f"The run on {self.name} stopped: {self._redact_token(error)} "
                "Repeat it to resume; no job is sent twice."
            ) from None
        self.consumed_paths.update(record.path for record in records)
        return [record.parities for record in records]

    def _match_records(self, request: RunRequest) -> list[JobRecord]:
        """Return, for each job, the oldest matching record of an earlier run, or else a new record."""
        directory = get_cache_directory() / "jobs" / self.records_key
        unmatched = {
            path: JobRecord.load(path)
            for path in sorted(set(directory.glob("qhar-*.npz")) - self.consumed_paths)
        }
        self.backend.properties(refresh=True)  # the client caches the first calibration indefinitely
        readout_errors = self.get_errors_to_mitigate(request)
        records = []
        for job in request.jobs:
            path = next((path for path, record in unmatched.items() if record.matches_job(job)), None)
            record = unmatched.pop(path) if path else JobRecord.from_job(job, directory, readout_errors)
            if path and not record.job_id:  # the earlier run stopped during submission
                if tagged_jobs := self.backend.service.jobs(job_tags=[record.tag], limit=1):
                    record.job_id = tagged_jobs[0].job_id()
                else:
                    record.readout_errors = readout_errors
            if record.job_id:
                logger.info("Resuming job %s, recorded in %s.", record.job_id, record.path)
            records.append(record)
        return records

    def _submit_job(self, record: JobRecord, job: Job, shots: int) -> None:
        from qiskit_ibm_runtime.executor_sampler import Sampler

        _wait_for_rate_limit()
        sampler = Sampler(mode=self.backend, options={"environment": {"job_tags": [record.tag]}})
        record.save()
        record.job_id = sampler.run([merge_copies(job.copies, job.parameter_values)], shots=shots).job_id()
        record.save()
        logger.info(
            "Sent job %s to %s. If this run is interrupted, repeat it to resume.", record.job_id, self.name
        )

    def _wait_for_result(self, record: JobRecord, parity_masks: np.ndarray) -> None:
        """Block until the job ends and save its parities in `record`. Delete the record of a failed job."""
        from qiskit_ibm_runtime import exceptions

        try:
            result = self.backend.service.job(record.job_id).result(timeout=JOB_TIMEOUT_SECONDS)
        except JobTimeoutError:
            raise QharError(
                f"Job {record.job_id} on {self.name} is still queued or running after the timeout of "
                f"{JOB_TIMEOUT_SECONDS / 3600:g} hours. Repeat this run to resume, at no further cost."
            ) from None
        except exceptions.RuntimeJobNotFound:
            raise QharError(
                f"This IBM account has no job {record.job_id}. Use the account that sent it, or delete "
                f"{record.path} to send it again."
            ) from None
        except (
            exceptions.RuntimeJobFailureError,
            exceptions.RuntimeJobMaxTimeoutError,
            exceptions.RuntimeInvalidStateError,
        ) as error:
            record.path.unlink()
            status = "was cancelled" if isinstance(error, exceptions.RuntimeInvalidStateError) else "failed"
            raise QharError(
                f"Job {record.job_id} on {self.name} {status}: {self._redact_token(error)} "
                "Repeat this run to send that job again; the others are kept."
            ) from None
        bits = result[0].data.meas
        bit_groups = np.arange(bits.num_bits).reshape(len(record.readout_errors), -1).tolist()
        counts_by_copy = [count_bit_strings(bits.slice_bits(group)) for group in bit_groups]
        counts = [*chain(*zip(*counts_by_copy, strict=True))][: len(record.values)]
        record.parities = compute_mean_parities(counts, parity_masks, record.readout_errors)
        record.save()

    def _redact_token(self, error: Exception) -> str:
        token = (self.backend.service.active_account() or {}).get("token")
        return str(error).replace(token, "<token>") if token else str(error)


def _wait_for_rate_limit() -> None:
    """Sleep until a submission fits in the sliding window, and record its time."""
    if (
        len(_submission_times) == RATE_LIMIT_JOBS
        and (delay := _submission_times[0] + RATE_LIMIT_SECONDS - time.monotonic()) > 0
    ):
        logger.info("Waiting %.0f s for IBM's rate limit of %d jobs per minute.", delay, RATE_LIMIT_JOBS)
        time.sleep(delay)
    _submission_times.append(time.monotonic())


def _connect_to_device(name: str) -> BackendV2:
    from qiskit_ibm_runtime import QiskitRuntimeService
    from qiskit_ibm_runtime.accounts import AccountNotFoundError

    plan_hint = (
        "Only the free Open Plan is used unless the saved account or QISKIT_IBM_INSTANCE names an instance."
    )
    try:
        service = QiskitRuntimeService(
            channel="ibm_quantum_platform",
            # IBM's client reads this variable only if the token comes from a variable too.
            instance=os.environ.get("QISKIT_IBM_INSTANCE") or None,
            plans_preference=["open"],  # applies only if no instance is named
        )
        with suppress(QiskitBackendNotFoundError):
            return service.backend(name)
        device_names = ", ".join(sorted(device.name for device in service.backends())) or "none"
    except AccountNotFoundError:
        raise QharError(
            "No IBM Quantum credentials were found. Set QISKIT_IBM_TOKEN, or save an account with "
            'QiskitRuntimeService.save_account(). The backend "fake:fez" needs none.'
        ) from None
    except Exception as error:  # raised by several libraries, whose messages may contain the token
        raise QharError(
            f"Cannot sign in to IBM Quantum ({type(error).__name__}). Check the token, the instance and the"
            f" network. {plan_hint}"
        ) from None
    raise InputError(f"This IBM account has no device named {name}; it has {device_names}. {plan_hint}")
