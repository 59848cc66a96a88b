"""Resource estimates for a layer: gate counts, executions and QPU time on a device, and simulator FLOPs.

A layer's circuit is `encoding.loader`, which prepares a row's state, then the gates of `ansatz`, then a
measurement in one of `readout.bases` (an axis X, Y or Z per qubit). A *shot* is one sampled run of a circuit.
Transpilation, or *routing*, rewrites it in the native gates and connectivity of a quantum processor (QPU).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from qhar.circuits.backends import BackendSpec
from qhar.circuits.backends.torch.schedule import schedule_moments
from qhar.circuits.hardware.plan import RunPlan, combine_plans
from qhar.circuits.layer import QuantumLayer, get_quantum_layer
from qhar.circuits.validation import validate_integer


@dataclass(frozen=True)
class GateCount:
    """The size of the circuit for one patch and one measurement basis, including state preparation.

    Attributes:
        backend: The device that the circuit was transpiled for, or None if it was not transpiled.
        gates: The number of gates of each name.
        two_qubit_gates: The number of two-qubit gates.
        depth: The circuit depth.
        circuits_per_row: The number of such circuits for one row: patches × measurement bases.
        fidelity: The estimated probability of no error before the readout, or None without a device.
        too_noisy: Whether a real device would refuse the circuit without `allow_noisy`.
    """

    backend: str | None
    gates: dict[str, int]
    two_qubit_gates: int
    depth: int
    circuits_per_row: int
    fidelity: float | None = None
    too_noisy: bool = False

    def __str__(self) -> str:
        fields = {
            "Backend": self.backend or "none (before routing)",
            "Gates": ", ".join(f"{count:,} {name}" for name, count in self.gates.items()),
            "Two-qubit gates": f"{self.two_qubit_gates:,}",
            "Depth": f"{self.depth:,}",
            "Circuits per row": str(self.circuits_per_row),
        }
        if self.fidelity is not None:
            warning = " (dominated by noise; use the default or hardware preset)" if self.too_noisy else ""
            fields["Expected fidelity"] = f"{self.fidelity:.2g}{warning}"
        return "\n".join(f"{name:<19}{value}" for name, value in fields.items())


def count_gates(model: Any, backend: Any = None) -> GateCount:
    """Count the circuit's gates, without submitting a job.

    Args:
        model: A `QuantumLayer`, or a model whose `circuit` is one.
        backend: A `backend` argument of `QuantumLayer`. For a real or simulated device, gates are counted
            after transpilation. For None or a noiseless simulator, they are counted as written.

    Returns:
        The counts, with the expected fidelity if `backend` is a device.

    Raises:
        InputError: If `model` has no quantum layer, `backend` is invalid, or the circuit does not fit on it.
    """
    from qhar.circuits.backends.qpu import create_provider
    from qhar.circuits.hardware.routing import MIN_FIDELITY, route_circuit

    layer = get_quantum_layer(model)
    loader, ansatz = layer.encoding.loader, layer.ansatz
    spec = BackendSpec.parse("torch" if backend is None else backend)
    if spec.is_qpu:
        device = create_provider(spec).backend
        routed = route_circuit(layer.encoding, ansatz, layer.readout, device)
        device_name, fidelity, circuit = device.name, routed.fidelity, routed.circuit
    else:
        device_name = fidelity = None
        circuit = loader.to_qiskit([0] * loader.n_weights).compose(
            ansatz.to_qiskit([0] * len(ansatz.rotations))
        )
    return GateCount(
        backend=device_name,
        gates={name: count for name, count in circuit.count_ops().items() if name != "barrier"},
        two_qubit_gates=circuit.num_nonlocal_gates(),
        depth=circuit.depth(),
        circuits_per_row=layer.n_patches * len(layer.readout.bases),
        fidelity=fidelity,
        too_noisy=fidelity is not None and fidelity < MIN_FIDELITY,
    )


def executions(model: Any, n_rows: int) -> int:
    """Count the executions (circuits × shots) that one forward pass charges to `max_executions`.

    Args:
        model: A `QuantumLayer`, or a model whose `circuit` is one.
        n_rows: The batch size.

    Returns:
        The number of executions, or 0 on an unbilled backend that does not simulate a device.

    Raises:
        InputError: If `model` has no quantum layer.
    """
    layer = get_quantum_layer(model)
    return layer.backend.count_executions(n_rows * layer.n_patches)


def dry_run(model: Any, n_rows: int) -> RunPlan:
    """Estimate the cost of one forward pass on the layer's device, without submitting a job.

    Args:
        model: A `QuantumLayer`, or a model whose `circuit` is one.
        n_rows: The batch size, at least 1.

    Returns:
        The circuits, shots, jobs and QPU time, and any reasons for which a real device would refuse.

    Raises:
        InputError: If `model` has no quantum layer, or its backend is not a real or simulated device.
    """
    layer = get_quantum_layer(model)
    return combine_plans(build_run_plans(layer, [n_rows]), layer.backend.budget.limit)


def build_run_plans(layer: QuantumLayer, batch_sizes: Sequence[int]) -> list[RunPlan]:
    """Return one plan per entry of `batch_sizes`, or [] if `layer` is not on a real or simulated device."""
    from qhar.circuits.backends.qpu import QPUBackend

    if not isinstance(layer.backend, QPUBackend):
        return []
    plans = {
        size: layer.backend.executor.plan_run(layer.n_patches * validate_integer("n_rows", size, 1, 10**9))
        for size in set(batch_sizes)
    }
    return [plans[size] for size in batch_sizes]


def count_flops(model: Any) -> int:
    """Estimate the floating-point operations per row of the torch backend's forward pass.

    Only matrix products count. State preparation, and work that does not grow with the batch, are omitted.

    Args:
        model: A `QuantumLayer`, or a model whose `circuit` is one.

    Returns:
        The number of real multiplications and additions.

    Raises:
        InputError: If `model` has no quantum layer.
    """
    layer = get_quantum_layer(model)
    readout, moments = layer.readout, schedule_moments(layer.ansatz)
    # Costs are in multiply-adds for each amplitude. The simulator fuses each layer ("moment") of single-qubit
    # gates into blocks on adjacent qubits, and applying a block's size × size matrix costs `size`.
    gate_cost = sum(block.size for moment in moments for block in moment.blocks)
    # A change of basis costs each block with a qubit not measured in Z. The first moment lists every block.
    gate_cost += sum(
        block.size
        for basis in readout.bases
        for block in moments[0].blocks
        if {basis[qubit] for qubit in block.qubits} != {"Z"}
    )
    # In each basis: 1 to square the amplitude, and 1 for each Pauli-Z product ("parity") that is measured.
    readout_cost = len(readout.bases) * (len(readout.parity_masks) + 1)
    # The state is complex if a gate or basis is, or if gate angles depend on the inputs (`n_inputs` > 0).
    reals_per_amplitude = 1 if readout.is_real and not layer.ansatz.n_inputs else 2
    # 2 operations per multiply-add, for each amplitude. A complex multiply-add is 4 real ones.
    amplitude_count = layer.n_patches * 2**layer.n_qubits
    return 2 * amplitude_count * (reals_per_amplitude**2 * gate_cost + reals_per_amplitude * readout_cost)
