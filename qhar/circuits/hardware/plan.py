"""`RunPlan`: the cost estimate that a dry run returns for a real or simulated device.

A *shot* is one sampled run of a circuit, and a *job* is one submission of several circuits. *Folding* repeats
a circuit's gates to amplify its noise, so that zero-noise extrapolation can estimate the noiseless result.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from qhar.errors import InputError


@dataclass(frozen=True)
class RunPlan:
    """The estimated cost of a run. It includes jobs that an interrupted run has already paid for.

    Attributes:
        backend: The device's name; several are separated by commas.
        circuits: The total number of circuits: one for each patch of each row in each measurement basis, and
            the folded ones of zero-noise extrapolation.
        shots: The largest number of shots per circuit.
        executions: The total of circuits × shots.
        jobs: The number of jobs.
        two_qubit_gates: The most two-qubit gates in a transpiled circuit, before folding.
        fidelity: The lowest estimated probability of an error-free circuit, before folding.
        qpu_seconds: The estimated billed time, which excludes time in the queue.
        objections: The error messages with which a real device would refuse the run.
        parallel_circuits: The most circuits that run side by side in one shot, which shortens `qpu_seconds`.
    """

    backend: str
    circuits: int
    shots: int
    executions: int
    jobs: int
    two_qubit_gates: int
    fidelity: float
    qpu_seconds: float
    objections: tuple[str, ...] = ()
    parallel_circuits: int = 1

    def __repr__(self) -> str:
        minutes, seconds = divmod(round(self.qpu_seconds), 60)
        parallel_note = f", {self.parallel_circuits} at a time" if self.parallel_circuits > 1 else ""
        fields = {
            "Backend": self.backend,
            "Circuits": f"{self.circuits:,}{parallel_note}",
            "Shots": f"{self.shots:,}",
            "Executions": f"{self.executions:,}",
            "Jobs": f"{self.jobs:,}",
            "Two-qubit gates": f"{self.two_qubit_gates:,}",
            "Expected fidelity": f"{self.fidelity:.2g}",
            "QPU time": f"about {f'{minutes:,} min ' if minutes else ''}{seconds} s",
        }
        warnings = [f"A real device would refuse this run. {message}" for message in self.objections]
        return "\n".join([*(f"{name:<19}{value}" for name, value in fields.items()), *warnings])


def combine_plans(plans: Sequence[RunPlan], max_executions: int) -> RunPlan:
    """Merge `plans`, which share a budget of `max_executions`. Raise `InputError` if it is empty."""
    if not plans:
        raise InputError(
            "No circuit would run on a device, so there is no dry run. Select a device with --test-backend or"
            " --backend, such as ibm:fez or fake:fez."
        )
    n_executions = sum(plan.executions for plan in plans)
    objections = list(dict.fromkeys(message for plan in plans for message in plan.objections))
    if n_executions > max_executions:
        objections.append(
            f"It takes {n_executions:,} executions, and the budget (--max-executions) is {max_executions:,}."
        )
    return RunPlan(
        backend=", ".join(dict.fromkeys(plan.backend for plan in plans)),
        circuits=sum(plan.circuits for plan in plans),
        shots=max(plan.shots for plan in plans),
        executions=n_executions,
        jobs=sum(plan.jobs for plan in plans),
        two_qubit_gates=max(plan.two_qubit_gates for plan in plans),
        fidelity=min(plan.fidelity for plan in plans),
        qpu_seconds=sum(plan.qpu_seconds for plan in plans),
        objections=tuple(objections),
        parallel_circuits=max(plan.parallel_circuits for plan in plans),
    )
