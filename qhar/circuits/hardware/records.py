"""On-disk records of the jobs sent to a real device, so that an interrupted run never pays for one twice.

Each record is a `qhar-<nanoseconds>-<random>.npz` file. Its name and its keys are a stored format: records
from earlier releases must still load.

A *job* runs one transpiled (*routed*) circuit once per row of angles. A *parity* is the product of the ±1
outcomes of the qubits in a bit mask. *Readout errors* are P(read 1 given 0) and P(read 0 given 1), which
mitigation corrects for. *Folding* repeats the circuit's gates, to multiply its noise by `noise_scale`.
"""

import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from zipfile import BadZipFile

import numpy as np

from qhar.circuits.hardware.mitigation import mitigate_readout_error
from qhar.circuits.hardware.provider import Job
from qhar.errors import QharError
from qhar.files import atomic_write

ANGLE_TOLERANCE_RADIANS = 1e-4  # the layers before the circuit may round differently in another process


@dataclass
class JobRecord:
    """One job. It is saved before submission, again with its `job_id`, and again with its result.

    Attributes:
        path: The record's file.
        values: The job's `record_values` (n_circuits, n_parameters): its angles, or their source.
        readout_errors: (n_copies, 2, n_qubits), of the physical qubits that each copy of its circuit ran on.
            A later routing may differ.
        noise_scale: The folding factor of its circuit.
        job_id: The service's id, or "" before submission.
        parities: The mitigated mean parities (n_circuits, n_parities), or empty until the job completes.
    """

    path: Path
    values: np.ndarray
    readout_errors: np.ndarray
    noise_scale: int
    job_id: str = ""
    parities: np.ndarray = field(default_factory=lambda: np.empty(0))

    @classmethod
    def from_job(cls, job: Job, directory: Path, readout_errors: np.ndarray) -> Self:
        """Create an unsaved record with a unique path in `directory`. Paths sort in order of creation."""
        path = directory / f"qhar-{time.time_ns()}-{uuid.uuid4().hex[:8]}.npz"
        return cls(path, job.record_values, readout_errors, job.copies[0].noise_scale)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read the record at `path`. Raise `QharError` if it is corrupt."""
        try:
            with path.open("rb") as file, np.load(file) as arrays:
                # The first release stored no "scale", and each qubit's unmitigated "means" for "parities".
                parities = arrays["parities" if "parities" in arrays else "means"]
                if "parities" not in arrays and parities.size:
                    parities = mitigate_readout_error(parities, arrays["errors"]).clip(-1, 1)
                noise_scale, job_id = int(arrays.get("scale", 1)), str(arrays["job_id"])
                errors = np.array(arrays["errors"], ndmin=3)  # up to format 3, there was no axis for copies
                return cls(path, arrays["values"], errors, noise_scale, job_id, parities)
        except (OSError, EOFError, ValueError, KeyError, BadZipFile) as error:
            raise QharError(f"The job record {path} is corrupt. Delete it to run that job again.") from error

    def save(self) -> None:
        """Write the record to `path` atomically."""
        with atomic_write(self.path) as temporary_path:
            np.savez(
                temporary_path,
                values=self.values,
                errors=self.readout_errors,
                scale=self.noise_scale,
                job_id=self.job_id,
                parities=self.parities,
            )

    @property
    def tag(self) -> str:
        """The job's tag at the service, which finds it if the process died before saving `job_id`."""
        return self.path.stem

    def matches_job(self, job: Job) -> bool:
        """Return whether `job` has this record's noise scale and, within the tolerance, its values."""
        return (
            self.noise_scale == job.copies[0].noise_scale
            and self.values.shape == job.record_values.shape
            and np.allclose(self.values, job.record_values, rtol=0, atol=ANGLE_TOLERANCE_RADIANS)
        )
