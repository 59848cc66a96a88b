"""Providers that simulate a device on Aer, with a noise model or an IBM device's calibration snapshot.

A *provider* runs circuits and returns their `Counts`, a histogram of measured bit strings over `shots`
samples. A `RoutedCircuit` is a circuit transpiled for the device: `measured_qubits` are the physical qubits
that it reads, `select_parameters` selects the angle columns that it uses, and `noise_scale` is the factor by
which its gates were repeated to amplify noise.
"""

from functools import cache
from typing import Any

import numpy as np
from qiskit import QuantumCircuit
from qiskit.circuit import Gate
from qiskit.providers import BackendV2
from qiskit.transpiler import Target
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError
from qiskit_aer.noise.device import basic_device_gate_errors

from qhar.circuits.hardware.provider import Counts, Provider, get_readout_errors
from qhar.circuits.hardware.routing import RoutedCircuit
from qhar.circuits.validation import check_available_memory, validate_choice
from qhar.errors import QharError, import_optional


class AerProvider(Provider):
    """Calls Aer directly, which binds all parameter rows itself. A sampler would bind each one in Python."""

    def sample_counts(
        self, routed: RoutedCircuit, parameter_values: np.ndarray, shots: int, seed: int
    ) -> list[Counts]:
        circuit, simulator = self._get_simulation(routed)
        # One density matrix serves all shots, but has 4^n entries where a statevector has 2^n.
        use_density_matrix = 2**circuit.num_qubits <= max(4 * shots, 256) and circuit.num_qubits <= 12
        check_available_memory(
            "Simulating the routed circuit", 32 * (4 if use_density_matrix else 2) ** circuit.num_qubits
        )
        result = simulator.run(
            circuit,
            parameter_binds=[
                dict(
                    zip(routed.circuit.parameters, routed.select_parameters(parameter_values).T, strict=True)
                )
            ],
            method="density_matrix" if use_density_matrix else "statevector",
            shots=shots,
            seed_simulator=seed,
        ).result()
        if not result.success:
            raise QharError(f"Aer failed: {result.status}")
        return [
            {int(hex_bits, 16): count for hex_bits, count in result.data(index)["counts"].items()}
            for index in range(len(parameter_values))
        ]

    def _get_simulation(self, routed: RoutedCircuit) -> tuple[QuantumCircuit, AerSimulator]:
        return routed.circuit, self.backend


class FakeProvider(AerProvider):
    """Simulates the IBM device `name` with the noise of its fake backend's `run`.

    The noise model is built only for the qubits in use, which is much faster. It has no crosstalk, so copies
    that run side by side are simulated one at a time.
    """

    runs_copies = True

    def __init__(self, name: str) -> None:
        super().__init__(_load_fake_backend(name.lower().removeprefix("fake_")))
        self._simulations: dict[tuple[int, ...], tuple[QuantumCircuit, AerSimulator]] = {}

    def _get_simulation(self, routed: RoutedCircuit) -> tuple[QuantumCircuit, AerSimulator]:
        key = routed.noise_scale, *routed.measured_qubits
        if key not in self._simulations:
            self._simulations[key] = _restrict_to_active_qubits(routed, self.backend)
        return self._simulations[key]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_simulations": {}}


def create_noise_model_provider(model: NoiseModel, name: str) -> AerProvider:
    """Return a simulated device called `name`, with the noise of `model` and all-to-all connectivity."""
    simulator = AerSimulator(noise_model=model, fusion_max_qubit=2)
    simulator.name = name
    return AerProvider(simulator)


@cache
def _load_fake_backend(name: str) -> BackendV2:
    members = vars(import_optional("qiskit_ibm_runtime.fake_provider", extra="ibm")).values()
    classes = {cls.backend_name.removeprefix("fake_"): cls for cls in members if hasattr(cls, "backend_name")}
    return classes[validate_choice("The name in fake:<name>", name, sorted(classes))]()


def _restrict_to_active_qubits(
    routed: RoutedCircuit, backend: BackendV2
) -> tuple[QuantumCircuit, AerSimulator]:
    """Return `routed` without its idle qubits, and a simulator with the noise of the remaining ones."""
    instructions = [
        (instruction, tuple(routed.circuit.find_bit(qubit).index for qubit in instruction.qubits))
        for instruction in routed.circuit.data
        if instruction.name != "barrier"
    ]
    active_qubits = sorted({qubit for _, qubits in instructions for qubit in qubits})
    circuit = QuantumCircuit(len(active_qubits), len(routed.measured_qubits))
    calibrations: dict[str, dict[tuple[int, ...], Any]] = {}
    for instruction, physical_qubits in instructions:
        if isinstance(gate := instruction.operation, Gate):
            qubits = tuple(map(active_qubits.index, physical_qubits))
            circuit.append(gate, qubits, copy=False)
            calibrations.setdefault(gate.name, {})[qubits] = backend.target[gate.name][physical_qubits]
    measured_qubits = [active_qubits.index(qubit) for qubit in routed.measured_qubits]
    circuit.measure(measured_qubits, circuit.clbits)

    properties = backend.target.qubit_properties
    target = Target(
        num_qubits=len(active_qubits), qubit_properties=properties and [properties[q] for q in active_qubits]
    )
    for name, gate_calibrations in calibrations.items():
        target.add_instruction(backend.target.operation_from_name(name), gate_calibrations)
    model = NoiseModel(basis_gates=list(calibrations))
    for name, qubits, error in basic_device_gate_errors(target=target):
        model.add_quantum_error(error, name, qubits)
    readout_errors = get_readout_errors(backend, routed.measured_qubits)
    for qubit, p1_given_0, p0_given_1 in zip(measured_qubits, *readout_errors, strict=True):
        model.add_readout_error(
            ReadoutError([[1 - p1_given_0, p1_given_0], [p0_given_1, 1 - p0_given_1]]), [qubit]
        )
    return circuit, AerSimulator(noise_model=model, fusion_max_qubit=2)
