"""Aer noise models: the depolarising model, serialisation for results, and error estimates."""

import json
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from qiskit import QuantumCircuit
    from qiskit_aer.noise import NoiseModel

SINGLE_QUBIT_ERROR_RATIO = 0.1  # relative to a two-qubit gate's error, about as on current devices


def build_depolarizing_model(strength: float) -> NoiseModel:
    """Return a model in which each CX depolarises its two qubits with probability `strength`.

    SX and X have `SINGLE_QUBIT_ERROR_RATIO` times that error. RZ and readout are noiseless.
    """
    from qiskit_aer.noise import NoiseModel, depolarizing_error

    model = NoiseModel(["rz", "sx", "x", "cx"])
    model.add_all_qubit_quantum_error(depolarizing_error(strength, 2), "cx")
    model.add_all_qubit_quantum_error(depolarizing_error(SINGLE_QUBIT_ERROR_RATIO * strength, 1), ["sx", "x"])
    return model


def get_noise_model(backend: Any) -> NoiseModel | None:
    """Return the noise model of an Aer simulator, or None for any other Qiskit backend."""
    return getattr(backend.options, "noise_model", None)


def serialize_noise_model(model: NoiseModel) -> dict[str, Any]:
    """Return `model` in JSON form, without Aer's random error ids, so that equal models give equal dicts."""

    def encode_value(value: Any) -> Any:
        return [value.real, value.imag] if isinstance(value, complex) else value.tolist()

    errors = [{k: v for k, v in error.items() if k != "id"} for error in model.to_dict()["errors"]]
    return {"basis_gates": model.basis_gates, "errors": json.loads(json.dumps(errors, default=encode_value))}


def estimate_fidelity(model: NoiseModel, circuit: QuantumCircuit) -> float:
    """Return the product of the process fidelities of the errors that `model` adds to `circuit`'s gates."""
    from qiskit.quantum_info import SuperOp, process_fidelity
    from qiskit_aer.utils import insert_noise

    noisy_circuit = insert_noise(circuit.remove_final_measurements(inplace=False), model)
    channels = noisy_circuit.get_instructions("quantum_channel")
    return math.prod(process_fidelity(SuperOp(channel.operation)) for channel in channels)


def extract_readout_errors(model: NoiseModel, qubits: Sequence[int]) -> np.ndarray:
    """Return P(read 1 | 0) and P(read 0 | 1) as (2, len(qubits)). Multi-qubit readout errors are ignored."""
    by_qubits = {
        tuple(error.get("gate_qubits", [()])[0]): np.array(error["probabilities"])
        for error in model.to_dict()["errors"]
        if error["type"] == "roerror"
    }
    confusion_matrices = np.array([by_qubits.get((qubit,), by_qubits.get((), np.eye(2))) for qubit in qubits])
    return np.array([confusion_matrices[:, 0, 1], confusion_matrices[:, 1, 0]])
