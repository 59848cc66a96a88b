"""`diagnose`: a circuit's expressibility, entangling capability and gradient variance, at random weights.

Expressibility is the divergence of the circuit's state fidelities from those of Haar-random (uniformly
random) states, and entangling capability is its mean entanglement. A barren plateau is a gradient variance
that decays exponentially with the number of qubits. A `QuantumLayer` is a circuit as a torch module: an
encoding of the inputs, and an ansatz whose gate angles depend on the trainable weights, "w".
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from qhar.circuits import QuantumLayer
from qhar.circuits.analysis.diagnostics import (
    compute_haar_entanglement,
    estimate_capacity_metrics,
    estimate_gradient_variances,
)
from qhar.circuits.layer import get_quantum_layer
from qhar.circuits.validation import is_instance, validate_integer
from qhar.errors import InputError
from qhar.recognizer import Recognizer
from qhar.report.diagnosis import Diagnosis, GradientRow

DEFAULT_QUBIT_COUNTS, DEFAULT_DEPTHS = (2, 4, 6, 8), (1, 3, 12)
PAIRS_PER_GRADIENT_SAMPLE = 25  # a variance needs fewer samples than a histogram, and each costs more


def diagnose(
    circuit: Any,
    *,
    qubits: Sequence[int] | None = None,
    depths: Sequence[int] | None = None,
    inputs: Any = None,
    samples: int = 5000,
    seed: int = 0,
) -> Diagnosis:
    """Characterise a circuit by exact simulation with random weights. It needs no labels or training.

    Args:
        circuit: A `Recognizer`, a `QuantumLayer` or a Qiskit ansatz; or a factory from `n_qubits` and
            `n_layers` to one of those, whose expressibility and entanglement are measured at the largest
            size.
        qubits: The qubit counts at which to measure the gradient variance, which reveals barren plateaus. It
            needs a factory, or a `Recognizer` with a built-in ansatz and encoding.
        depths: The layer counts at which to measure it, likewise.
        inputs: Circuit inputs of shape (samples, in_features), such as `model.circuit_inputs(clips)`. With
            None, the state starts at zero and angles are random.
        samples: The pairs of states for the expressibility. The gradients get a twenty-fifth as many samples.
        seed: Seeds the random weights.

    Returns:
        The measurements, which print as a table.

    Raises:
        InputError: If an argument is invalid, or `qubits` or `depths` is given for a circuit of fixed size.
    """
    validate_integer("samples", samples, 2 * PAIRS_PER_GRADIENT_SAMPLE, 10**6)
    rng, factory = (
        np.random.default_rng(validate_integer("seed", seed, 0, 2**64 - 1)),
        _get_circuit_factory(circuit),
    )
    if (factory is None or inputs is not None) and (qubits or depths):
        raise InputError(
            "Cannot vary qubits or depths with a fixed circuit or inputs, which have one size. Instead,"
            " give a function of n_qubits and n_layers that builds the circuit, and no inputs."
        )
    settings = circuit.settings.circuit if isinstance(circuit, Recognizer) else None
    qubits = sorted({*(qubits or [*DEFAULT_QUBIT_COUNTS, *([settings.n_qubits] if settings else [])])})
    depths = sorted({*(depths or [*DEFAULT_DEPTHS, *([settings.n_layers] if settings else [])])})
    layer = _to_layer(factory(max(qubits), max(depths)) if factory and not settings else circuit)
    rows = (
        None if inputs is None else torch.as_tensor(inputs).detach().cpu().double().reshape(len(inputs), -1)
    )

    layers_by_size: dict[tuple[int, int | None], QuantumLayer] = {(layer.n_qubits, None): layer}
    if factory and rows is None:
        layers_by_size = {(n, depth): _to_layer(factory(n, depth)) for depth in depths for n in qubits}
    gradients = [
        GradientRow(
            *size, *estimate_gradient_variances(each, samples // PAIRS_PER_GRADIENT_SAMPLE, rng, rows)
        )
        for size, each in layers_by_size.items()
        if any(gate.depends_on("w") for gate in each.ansatz.gates)
    ]
    return Diagnosis(
        *estimate_capacity_metrics(layer, samples, rng, rows),
        compute_haar_entanglement(layer.n_qubits),
        gradients,
    )


def _get_circuit_factory(circuit: Any) -> Callable[[int, int], Any] | None:
    """Return a function from (qubits, layers) to a circuit of the same family; None for a fixed size."""
    if not isinstance(circuit, Recognizer):
        return circuit if callable(circuit) and not isinstance(circuit, torch.nn.Module) else None
    settings = circuit.settings.circuit
    if not (isinstance(settings.ansatz, str) and isinstance(settings.encoding, str)):
        return None
    family = settings.ansatz, settings.entanglement, settings.encoding
    return lambda n_qubits, n_layers: QuantumLayer(
        n_qubits, n_layers, *family, reupload=settings.reupload, block_qubits=settings.block_qubits, seed=0
    )


def _to_layer(circuit: Any) -> QuantumLayer:
    if is_instance(circuit, "qiskit", "QuantumCircuit"):
        return QuantumLayer(circuit.num_qubits, ansatz=circuit, seed=0)
    return get_quantum_layer(circuit)
