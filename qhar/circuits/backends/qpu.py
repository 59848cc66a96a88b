"""The backend for real devices, fake devices, noise models and any other Qiskit `BackendV2`.

The circuit is transpiled once. Each call becomes a table of parameter values, which is split into jobs,
checked against the budget and the fidelity threshold, run by a `Provider` and error-mitigated. Only the
provider differs between the kinds of device.

The table has one row, and so one circuit, per input row and measurement basis (an axis X, Y or Z per qubit).
Each circuit is sampled `shots` times, and the budget limits the *executions*, circuits × shots. A *parity* is
the product of the ±1 outcomes of the qubits in a bit mask, and the layer's outputs are weighted sums of mean
parities. *Fidelity* is the estimated probability of an error-free run. For zero-noise extrapolation,
*folding* replaces the circuit U by U (U† U)…, which multiplies its noise by each of `noise_scales`. A wide
device runs as many circuits side by side as a layer's input has patches, if it has enough good qubits.
"""

import logging
import math
import warnings
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from qhar.circuits.backends.base import Backend, CircuitSetup, ExecutionBudget, NoiseEstimate
from qhar.circuits.backends.spec import BackendSpec
from qhar.circuits.hardware.mitigation import (
    NOISE_SCALES,
    compute_richardson_weights,
    extrapolate_to_zero_noise,
)
from qhar.circuits.hardware.placement import place_copies
from qhar.circuits.hardware.plan import RunPlan
from qhar.circuits.hardware.provider import Job, Provider, RunRequest, get_readout_errors
from qhar.circuits.hardware.routing import MIN_FIDELITY, RoutedCircuit, build_parameter_table, route_circuit
from qhar.circuits.validation import is_instance
from qhar.errors import InputError, QharError, QharWarning

DEFAULT_SHOTS = 1024
# IBM's limits on one job, and an upper estimate of the readout and repetition delay of one shot.
MAX_JOB_EXECUTIONS = 10_000_000
MAX_JOB_SECONDS = 3 * 3600
MAX_SHOT_OVERHEAD_SECONDS = 600e-6
# IBM's estimate of billed time: an overhead per job, and the duration of one shot of a short circuit.
BILLED_JOB_SECONDS, BILLED_SHOT_SECONDS = 2.0, 350e-6

logger = logging.getLogger("qhar")


class QPUBackend(Backend):
    """Converts between the layer's tensors and the parameter tables of a `QPUExecutor`."""

    differentiable = False
    batches_angles = True

    def __init__(self, setup: CircuitSetup, rng: np.random.Generator, spec: BackendSpec) -> None:
        super().__init__(setup, rng, spec)
        self.executor = QPUExecutor(setup, spec, self.budget)

    def count_executions(self, n_rows: int) -> int:
        return n_rows * len(self.setup.readout.bases) * len(self.executor.noise_scales) * self.executor.shots

    def estimate_noise(self) -> NoiseEstimate:
        executor, contrast = self.executor, self.executor.readout_contrast
        variance = np.square(compute_richardson_weights(executor.noise_scales)).sum() / executor.shots
        # About half of the gate errors reach a given observable. Each further noise scale cancels one order.
        bias = (1 - math.sqrt(executor.fidelity)) ** len(executor.noise_scales)
        is_too_noisy = min(executor.fidelity, contrast) < MIN_FIDELITY
        if self.setup.mitigation == "none":
            return NoiseEstimate(variance, 1 - (1 - bias) * contrast, is_too_noisy)
        return NoiseEstimate(variance / max(contrast, MIN_FIDELITY) ** 2, bias, is_too_noisy)

    def _charge_budget(self, n_rows: int) -> None:
        """Do nothing. The executor charges later, once it knows which jobs an earlier run paid for."""

    def run(self, rows: Tensor, angles: Tensor) -> Tensor:
        return self.run_many([(rows, angles)])[0]

    def run_many(self, batches: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
        encoding, readout, rows = self.setup.encoding, self.setup.readout, batches[0][0]
        parameter_values = np.vstack(
            [
                build_parameter_table(encoding, readout, *(tensor.cpu().double().numpy() for tensor in batch))
                for batch in batches
            ]
        )
        if not np.isfinite(parameter_values).all():
            raise InputError("The circuit's weights contain NaN or infinity.")
        record_values = parameter_values.copy()
        if encoding.name == "block-amplitude":
            # Its angles come from an SVD, which can magnify rounding errors, so its rows identify a job.
            all_rows = torch.cat([batch_rows for batch_rows, _ in batches]).cpu().numpy()
            record_values[:, : encoding.in_features] = all_rows.repeat(len(readout.bases), axis=0)
        parities = self.executor.measure_parities(parameter_values, record_values, self.rng)
        outputs = readout.combine_parities(
            parities.reshape(-1, len(readout.bases), len(readout.parity_masks))
        )
        return torch.from_numpy(outputs).view(len(batches), len(rows), -1).to(rows)


class QPUExecutor:
    """Plans, authorises and runs jobs. Copies of a layer share it, with its connection and circuit."""

    def __init__(self, setup: CircuitSetup, spec: BackendSpec, budget: ExecutionBudget) -> None:
        self.setup, self.shots = setup, setup.shots or DEFAULT_SHOTS
        self.noise_scales = NOISE_SCALES[setup.mitigation]
        self.provider = create_provider(spec, _format_experiment_id(setup, self.shots))
        self.budget, self.paid = budget, spec.paid
        self.has_device_limits = not spec.is_noise_model
        self.warned_guards: set[str] = set()

    @cached_property
    def routed(self) -> RoutedCircuit:
        """The circuit transpiled for the device, before any folding."""
        return route_circuit(
            self.setup.encoding, self.setup.ansatz, self.setup.readout, self.provider.backend
        )

    @cached_property
    def copies(self) -> list[RoutedCircuit]:
        """`routed`, and any copies of it that run at the same time on other qubits."""
        max_count = self.setup.n_patches if self.provider.runs_copies else 1
        return place_copies(self.routed, self.provider.backend.target, max_count)

    @property
    def fidelity(self) -> float:
        """The estimated probability of an error-free run, on the worst of `copies`."""
        return min(copy.fidelity for copy in self.copies)

    @cached_property
    def readout_contrast(self) -> float:
        """The factor by which readout errors shrink an average parity. Mitigation divides by it."""
        qubits = [qubit for copy in self.copies for qubit in copy.measured_qubits]
        qubit_contrast = max(1 - get_readout_errors(self.provider.backend, qubits).sum(axis=0).mean(), 0)
        return float(np.mean(qubit_contrast ** np.bitwise_count(self.setup.readout.parity_masks)))

    @cached_property
    def _folded_copies(self) -> list[list[RoutedCircuit]]:
        target = self.provider.backend.target
        return [[copy.fold_gates(scale, target) for copy in self.copies] for scale in self.noise_scales]

    def measure_parities(
        self, parameter_values: np.ndarray, record_values: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Return mitigated mean parities (n_circuits, n_parities) for the rows of `build_parameter_table`."""
        request = RunRequest(
            jobs=self._split_into_jobs(parameter_values, record_values),
            parity_masks=self.setup.readout.parity_masks,
            shots=self.shots,
            mitigate_readout=self.setup.mitigation != "none",
            rng=rng,
            authorize_jobs=self._authorize_jobs,
        )
        parities = np.vstack(self.provider.run_jobs(request))
        return extrapolate_to_zero_noise(
            self.noise_scales, parities.reshape(len(self.noise_scales), len(parameter_values), -1)
        )

    def plan_run(self, n_rows: int) -> RunPlan:
        """Estimate the cost of one forward pass on `n_rows` rows."""
        empty_table = np.empty((n_rows * len(self.setup.readout.bases), 0))
        return self._plan_jobs(self._split_into_jobs(empty_table, empty_table))

    def _split_into_jobs(self, parameter_values: np.ndarray, record_values: np.ndarray) -> list[Job]:
        job_sizes = [self._get_max_job_circuits(copies[0]) for copies in self._folded_copies]
        return [
            Job(copies, parameter_values[start : start + size], record_values[start : start + size])
            for copies, size in zip(self._folded_copies, job_sizes, strict=True)
            for start in range(0, len(parameter_values), size)
        ]

    def _get_max_job_circuits(self, routed: RoutedCircuit) -> int:
        max_executions = MAX_JOB_EXECUTIONS
        # Halving keeps the split stable when calibrations drift, so that a resumed run finds its jobs.
        while max_executions * (routed.duration_seconds + MAX_SHOT_OVERHEAD_SECONDS) > MAX_JOB_SECONDS:
            max_executions //= 2
        if self.shots > max_executions:
            raise InputError(
                f"A job on {self.provider.backend.name} allows at most {max_executions:,} shots; "
                f"got shots={self.shots:,}."
            )
        return max_executions // self.shots

    def _plan_jobs(self, jobs: Sequence[Job]) -> RunPlan:
        device_name, routed = self.provider.backend.name, self.routed
        n_circuits = sum(len(job.parameter_values) for job in jobs)
        noise_message = (
            f"With {routed.circuit.num_nonlocal_gates():,} two-qubit gates and an expected fidelity of "
            f"{self.fidelity:.2g}, this circuit's output on {device_name} is dominated by noise. Train "
            "a shallow circuit, as the default or hardware preset does, or override this check with "
            "--allow-noisy (allow_noisy=True in Python)."
        )
        return RunPlan(
            backend=device_name,
            circuits=n_circuits,
            shots=self.shots,
            executions=n_circuits * self.shots,
            jobs=len(jobs),
            two_qubit_gates=routed.circuit.num_nonlocal_gates(),
            fidelity=self.fidelity,
            qpu_seconds=sum(map(self._estimate_billed_seconds, jobs)),
            parallel_circuits=len(self.copies),
            objections=(noise_message,)
            if self.fidelity < MIN_FIDELITY and not self.setup.allow_noisy
            else (),
        )

    def _estimate_billed_seconds(self, job: Job) -> float:
        shot_seconds = BILLED_SHOT_SECONDS + max(copy.duration_seconds for copy in job.copies)
        shot_count = math.ceil(len(job.parameter_values) / len(job.copies)) * self.shots
        return BILLED_JOB_SECONDS + shot_count * shot_seconds

    def _authorize_jobs(self, jobs: Sequence[Job]) -> None:
        """Log the cost of `jobs`, apply the budget and noise guards, and charge the budget."""
        plan = self._plan_jobs(jobs)
        if self.has_device_limits:
            logger.info(
                f"{plan.backend}: {plan.circuits:,} circuits × {plan.shots:,} shots in {plan.jobs} job(s); "
                f"{plan.two_qubit_gates:,} two-qubit gates each; expected fidelity {plan.fidelity:.2g}; "
                f"about {plan.qpu_seconds:,.0f} s of QPU time."
            )
            self._enforce_guards(
                {"budget": self.budget.describe_overrun(plan.executions), "noise": "".join(plan.objections)}
            )
        self.budget.spent += plan.executions

    def _enforce_guards(self, messages: dict[str, str | None]) -> None:
        """Raise for any guard with a message if the device is paid; otherwise warn once per guard."""
        violations = {guard: message for guard, message in messages.items() if message}
        if violations and self.paid:
            raise QharError(" ".join(["Nothing was sent.", *violations.values()]))
        for guard in sorted(violations.keys() - self.warned_guards):
            warnings.warn(
                f"A real device would refuse this run. {violations[guard]}", QharWarning, stacklevel=2
            )
            self.warned_guards.add(guard)


def _format_experiment_id(setup: CircuitSetup, shots: int) -> str:
    """Return the text whose hash names the directory of a layer's job records.

    The format is frozen, and so uses no class's `repr`: if it changed, interrupted runs would be paid again.
    """
    circuit = setup.ansatz
    gates = ", ".join(
        f"Gate(name={gate.name!r}, qubits={gate.qubits}, terms={gate.terms}, offset={gate.offset})"
        for gate in circuit.gates
    ) + ("," if len(circuit.gates) == 1 else "")
    fields = [
        setup.encoding.record_name,
        f"Circuit(n_qubits={circuit.n_qubits}, n_weights={circuit.n_weights}, gates=({gates}))",
        shots,
        setup.seed,
        *(f"{index}={gate.formula}" for index, gate in enumerate(circuit.gates) if gate.formula),
        *([] if setup.readout.serialized == "singles" else setup.readout.observables),
        *([] if setup.mitigation == "readout" else [setup.mitigation]),
    ]
    return " ".join(map(str, fields))


def create_provider(spec: BackendSpec, experiment_id: str = "") -> Provider:
    """Return the provider that runs jobs for `spec`. On IBM, `experiment_id` selects the job records."""
    if spec.kind == "fake" or spec.is_noise_model:
        from qhar.circuits.hardware.fake import FakeProvider, create_noise_model_provider

        if spec.is_noise_model:
            return create_noise_model_provider(spec.noise_model, spec.name)
        return FakeProvider(spec.argument)
    if spec.kind == "ibm" or is_instance(spec.qiskit_backend, "qiskit_ibm_runtime", "IBMBackend"):
        from qhar.circuits.hardware.ibm import IBMProvider

        return IBMProvider(spec.qiskit_backend or spec.argument, experiment_id)
    if spec.qiskit_backend is None:
        raise InputError(f"{spec.name} cannot be opened by its name. Pass the Qiskit object as backend=.")
    return Provider(spec.qiskit_backend)
