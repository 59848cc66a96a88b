"""`Provider`: runs jobs on a Qiskit backend, and converts their counts to readout-mitigated mean parities.

A parity is the product of the ±1 outcomes of some qubits. `fake.py` and `ibm.py` subclass `Provider`.

A *shot* is one sampled run, and a *readout error* is the probability that a measured bit is flipped. A
`RoutedCircuit` is a circuit transpiled for the device: it reads the physical `measured_qubits`, and
`select_parameters` selects the angle columns that it uses.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from typing import NamedTuple

import numpy as np
from qiskit.primitives import BackendSamplerV2, BitArray
from qiskit.providers import BackendV2

from qhar.circuits.hardware import noise
from qhar.circuits.hardware.mitigation import mitigate_readout_error
from qhar.circuits.hardware.routing import RoutedCircuit

type Counts = Mapping[int, int]  # one circuit's histogram of bit strings, in which bit q is qubit q


class Job(NamedTuple):
    """One transpiled circuit, to be run once per row of `parameter_values` (n_circuits, n_parameters).

    `copies` places it on disjoint qubits. Row i runs on copy `i % len(copies)`. `record_values`, of the same
    shape as `parameter_values`, identifies the job in the records of a paid device.
    """

    copies: Sequence[RoutedCircuit]
    parameter_values: np.ndarray
    record_values: np.ndarray


class RunRequest(NamedTuple):
    """The jobs of one forward or backward pass.

    Attributes:
        jobs: The jobs, which all measure the same physical qubits.
        parity_masks: (n_parities,) bit masks of the qubits in each parity.
        shots: Shots per circuit.
        mitigate_readout: Whether to correct readout errors.
        rng: Draws the seed of each simulated job.
        authorize_jobs: Called with the jobs that are about to be submitted; it raises to refuse them.
    """

    jobs: Sequence[Job]
    parity_masks: np.ndarray
    shots: int
    mitigate_readout: bool
    rng: np.random.Generator
    authorize_jobs: Callable[[Sequence[Job]], None]


class Provider:
    """Runs jobs on any `BackendV2`, through `BackendSamplerV2`.

    Attributes:
        runs_copies: Whether it can run several copies of a circuit side by side.
    """

    runs_copies = False

    def __init__(self, backend: BackendV2) -> None:
        self.backend = backend

    def run_jobs(self, request: RunRequest) -> list[np.ndarray]:
        """Return the mean parities (n_circuits, n_parities) of each job."""
        request.authorize_jobs(request.jobs)
        readout_errors = self.get_errors_to_mitigate(request)
        parities = []
        for copies, parameter_values, _ in request.jobs:
            counts: list[Counts] = [{}] * len(parameter_values)
            for index, routed in enumerate(copies[: len(parameter_values)]):
                rows, seed = slice(index, None, len(copies)), int(request.rng.integers(2**31))
                counts[rows] = self.sample_counts(routed, parameter_values[rows], request.shots, seed)
            parities.append(compute_mean_parities(counts, request.parity_masks, readout_errors))
        return parities

    def get_errors_to_mitigate(self, request: RunRequest) -> np.ndarray:
        """Return the readout errors (n_copies, 2, n_qubits) of the measured qubits; 0 without mitigation."""
        errors = [get_readout_errors(self.backend, each.measured_qubits) for each in request.jobs[0].copies]
        return request.mitigate_readout * np.stack(errors)

    def sample_counts(
        self, routed: RoutedCircuit, parameter_values: np.ndarray, shots: int, seed: int
    ) -> list[Counts]:
        """Run `routed` once per row of `parameter_values`, and return the counts of each run."""
        sampler = BackendSamplerV2(backend=self.backend, options={"seed_simulator": seed})
        job = sampler.run([(routed.circuit, routed.select_parameters(parameter_values))], shots=shots)
        return count_bit_strings(job.result()[0].data.meas)


def count_bit_strings(bits: BitArray) -> list[Counts]:
    """Return the counts of each circuit in a sampler's result."""
    return [bits.get_int_counts(index) for index in range(bits.shape[0])]


def compute_mean_parities(
    counts: Sequence[Counts], parity_masks: np.ndarray, readout_errors: np.ndarray
) -> np.ndarray:
    """Return the mitigated mean of each parity in each circuit's `counts`, as (n_circuits, n_parities).

    `readout_errors` (n_copies, 2, n_qubits) repeat cyclically over the circuits. They are assumed
    independent, so a product of mitigated outcomes is itself unbiased.
    """
    qubits = np.arange(readout_errors.shape[-1])
    is_in_parity = (parity_masks[:, None, None] >> qubits & 1).astype(bool)
    means = []
    for histogram, errors in zip(counts, cycle(readout_errors)):
        outcomes = 1 - 2 * (np.array(list(histogram))[:, None] >> qubits & 1)
        parities = np.where(is_in_parity, mitigate_readout_error(outcomes, errors), 1).prod(axis=2)
        means.append(np.average(parities, axis=1, weights=list(histogram.values())))
    return np.clip(means, -1, 1)


def get_readout_errors(backend: BackendV2, qubits: Sequence[int]) -> np.ndarray:
    """Return P(read 1 | 0) and P(read 0 | 1) as (2, len(qubits)), from the device's latest calibration."""
    if model := noise.get_noise_model(backend):
        return noise.extract_readout_errors(model, qubits)
    properties = backend.properties() if hasattr(backend, "properties") else None
    errors = []
    for qubit in qubits:
        mean_error = getattr(backend.target["measure"].get((qubit,)), "error", None) or 0.0
        reported = properties.qubit_property(qubit) if properties else {}
        errors.append(
            [reported.get(key, [mean_error])[0] for key in ("prob_meas1_prep0", "prob_meas0_prep1")]
        )
    return np.transpose(errors)
