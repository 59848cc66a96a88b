"""Label-free circuit metrics under random weights: expressibility, entanglement and gradient variance.

Expressibility and entangling capability follow Sim, Johnson and Aspuru-Guzik (2019). The global and local
costs, whose gradient variance reveals barren plateaus, follow Cerezo et al. (2021). `qhar.diagnose` reports
all of them.

The *fidelity* of two states is their squared inner product, and *Haar* states are uniformly random unit
vectors. A *barren plateau* is a gradient variance that vanishes exponentially in the number of qubits.
`layer.encoding` maps a row to the initial state, as rotation angles if it `takes_angles` and otherwise as
amplitudes, and `layer.ansatz` is the gate list that follows.
"""

import numpy as np
import torch
from scipy.special import xlogy
from torch import Tensor

from qhar.circuits.backends.torch.functional import apply_circuit
from qhar.circuits.layer import QuantumLayer
from qhar.circuits.validation import check_available_memory
from qhar.errors import InputError

FIDELITY_BIN_COUNT = 75  # as in Sim et al., so that the values are comparable with theirs
MAX_CHUNK_AMPLITUDES = 2**17


def estimate_capacity_metrics(
    layer: QuantumLayer, n_pairs: int, rng: np.random.Generator, rows: Tensor | None = None
) -> tuple[float, float]:
    """Estimate the two circuit descriptors of Sim et al. from `n_pairs` pairs of `sample_states`.

    Returns:
        The expressibility, which is the KL divergence in nats of the fidelity distribution from Haar's (lower
        is better), and the entangling capability, which is the mean Meyer-Wallach entanglement in [0, 1].
    """
    fidelities, entanglements = [], []
    with torch.no_grad():
        for chunk_size in _get_chunk_sizes(n_pairs, layer.n_qubits):
            first, second = (sample_states(layer, chunk_size, rng, rows)[0] for _ in range(2))
            fidelities.append(torch.linalg.vecdot(first, second).abs().square())
            entanglements += [compute_meyer_wallach(first), compute_meyer_wallach(second)]
    divergence = compute_haar_divergence(torch.cat(fidelities).numpy(), layer.n_qubits)
    return divergence, torch.cat(entanglements).mean().item()


def estimate_gradient_variances(
    layer: QuantumLayer, n_samples: int, rng: np.random.Generator, rows: Tensor | None = None
) -> tuple[float, float]:
    """Estimate the variance of a cost's partial derivatives over `n_samples` draws of `sample_states`.

    Returns:
        The variance, averaged over the weights, for the global cost 1 − P(every qubit reads 0), and for the
        local cost 1 − the mean over qubits of P(the qubit reads 0).
    """
    n_qubits, gradients = layer.n_qubits, []
    check_available_memory(
        "Differentiating this circuit", 32 * len(layer.ansatz.gates) * max(MAX_CHUNK_AMPLITUDES, 2**n_qubits)
    )
    zero_bit_fractions = 1 - np.bitwise_count(np.arange(2**n_qubits)) / n_qubits
    diagonal_observables = torch.tensor(np.c_[zero_bit_fractions == 1, zero_bit_fractions])
    with torch.enable_grad():
        for chunk_size in _get_chunk_sizes(n_samples, n_qubits):
            states, weights = sample_states(layer, chunk_size, rng, rows)
            costs = (1 - (states * states.conj()).real @ diagonal_observables).sum(dim=0)
            gradients.append(
                torch.stack([torch.autograd.grad(cost, weights, retain_graph=True)[0] for cost in costs])
            )
    return tuple(torch.cat(gradients, dim=2).var(dim=2).mean(dim=1).tolist())


def sample_states(
    layer: QuantumLayer, n_states: int, rng: np.random.Generator, rows: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return final states (n_states, 2^n) and their weights (n_weights, n_states), uniform in [0, 2π).

    Each state's input is a patch drawn from `rows` (n_rows, in_features). If `rows` is None, amplitudes
    start from |0…0⟩, and input angles are uniform like the weights.
    """
    circuit, encoding = layer.ansatz, layer.encoding
    weights = torch.tensor(rng.uniform(0, 2 * np.pi, (circuit.n_weights, n_states)), requires_grad=True)
    if rows is not None:
        rows = encoding.prepare_rows(rows, layer.n_patches)
        rows = rows[torch.as_tensor(rng.integers(len(rows), size=n_states))]
    elif encoding.takes_angles:
        rows = torch.tensor(rng.uniform(0, 2 * np.pi, (n_states, encoding.in_features)))
    else:
        rows = torch.zeros(n_states, 1, dtype=torch.float64)
    rows = encoding.prepare_rows(rows)
    angle_columns = circuit.compute_angles(weights, rows.T[: circuit.n_inputs])
    angles = torch.stack(angle_columns, dim=1) if angle_columns else rows[:, :0]
    if not angles.isfinite().all():
        raise InputError(
            "An angle of the circuit is NaN or infinite for the sampled values. Pass actual rows as inputs=."
        )
    states = encoding.states(rows)
    return apply_circuit(circuit, states if circuit.is_real else states.to(torch.complex128), angles), weights


def compute_haar_divergence(fidelities: np.ndarray, n_qubits: int) -> float:
    """Return the Kullback-Leibler divergence of the histogram of `fidelities` from that of Haar states."""
    frequencies = np.histogram(fidelities.clip(0, 1), FIDELITY_BIN_COUNT, (0, 1))[0] / len(fidelities)
    # Haar states have P(F > f) = (1 − f)^(2^n − 1), which underflows outside log space.
    log_survival = (2**n_qubits - 1) * np.log1p(-np.arange(FIDELITY_BIN_COUNT) / FIDELITY_BIN_COUNT)
    log_haar = log_survival + np.r_[np.log(-np.expm1(np.diff(log_survival))), 0]
    return float(xlogy(frequencies, frequencies).sum() - frequencies @ log_haar)


def compute_meyer_wallach(states: Tensor) -> Tensor:
    """Return 2 (1 − mean single-qubit purity) of unit `states` (batch, 2^n): 0 for a product, 1 for GHZ."""
    purities = []
    for qubit in range(states.shape[1].bit_length() - 1):
        bipartition = states.reshape(len(states), -1, 2, 2**qubit).transpose(1, 2).flatten(2)
        purities.append((bipartition @ bipartition.mH).abs().square().sum(dim=(1, 2)))
    return (2 - 2 * torch.stack(purities).mean(dim=0)).clip(0, 1)


def compute_haar_entanglement(n_qubits: int) -> float:
    """Return the mean Meyer-Wallach entanglement of Haar-random states."""
    return (2**n_qubits - 2) / (2**n_qubits + 1)


def _get_chunk_sizes(n_states: int, n_qubits: int) -> list[int]:
    max_size = max(MAX_CHUNK_AMPLITUDES >> n_qubits, 1)
    return [min(max_size, n_states - start) for start in range(0, n_states, max_size)]
