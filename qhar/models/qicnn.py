"""The QI-CNN network: an optional input projection, a variational circuit, and a dense head.

The circuit, a `QuantumLayer`, encodes each patch of its inputs as amplitudes (zero-padded) or as rotation
angles, applies trainable gates, and returns expectation values. Its boolean mask `informative` is False for
outputs that are constant. A control is a classical replacement for it, for ablation. `STANDALONE` holds the
default settings.
"""

from typing import Any

import torch
from torch import Tensor, nn

from qhar.circuits import BackendSpec, QuantumLayer
from qhar.errors import InputError
from qhar.settings import STANDALONE

ADDITIVE_NOISE_RATIO = 5  # the simulated noise has a standard deviation of `noise` divided by this
BATCH_NORM_EPSILON = 1e-3  # large, so that shot noise on a nearly constant output is not amplified


class QICNN(nn.Module):
    """A torch module from features (batch, in_features) to class logits (batch, n_classes).

    The head is batch normalisation, dense, ELU, dense. There is no skip connection around the circuit.

    Args:
        in_features: The number of input features.
        n_classes: The number of logits.
        trained_map: Put a learned input projection, a dense layer, before the circuit. Without it, the
            features are the circuit's inputs.
        hidden: The width of the head's hidden layer.
        noise: In training mode, simulate device noise: multiply each measurement by a factor drawn from
            [1 - noise, 1], and add Gaussian noise.
        layer: "quantum"; or as a control, "classical" (a dense tanh layer with as many outputs, shared by the
            patches) or "none".
        **circuit: The arguments of `QuantumLayer`.

    Attributes:
        map: The input projection, or the identity.
        circuit: The `QuantumLayer`, or the control that replaces it.
        norm: The batch normalisation of the measurements.
        head: The dense layers.
        backend_key: Identifies the systematic error of the circuit's backend, with its mitigation. It is ""
            for a noiseless simulator.

    Raises:
        InputError: If `layer` or a circuit argument is invalid, or the circuit cannot take `in_features`
            values.
    """

    output_indices: Tensor

    def __init__(
        self,
        in_features: int,
        n_classes: int,
        *,
        trained_map: bool = STANDALONE.network.trained_map,
        hidden: int = STANDALONE.network.hidden,
        noise: float = STANDALONE.network.noise,
        layer: str = STANDALONE.network.layer,
        **circuit: Any,
    ) -> None:
        super().__init__()
        quantum_layer = QuantumLayer(**circuit)
        self.noise, self.n_patches = noise, quantum_layer.n_patches
        self.normalizes_inputs = quantum_layer.encoding.name == "amplitude"
        backend = BackendSpec.parse(circuit.get("backend", STANDALONE.circuit.backend))
        self.backend_key = (
            backend.noise_source and f"{backend.noise_source} {quantum_layer.backend.setup.mitigation}"
        )
        max_width = quantum_layer.in_features
        width = max_width if trained_map else in_features
        if width > max_width or (width < max_width and quantum_layer.encoding.takes_angles):
            raise InputError(
                f"The circuit takes {max_width} values, but there are {in_features} features."
                " Set trained_map=True, or change n_qubits."
            )
        self.map = nn.Linear(in_features, width) if trained_map else nn.Identity()
        self.register_buffer("output_indices", quantum_layer.informative.nonzero()[:, 0], persistent=False)
        output_count = len(self.output_indices)
        # A control's patches are those of the circuit. A single patch needs no padding.
        self.patch_width = width if self.n_patches == 1 else quantum_layer.encoding.in_features
        self.circuit: nn.Module
        if layer == "quantum":
            self.circuit = quantum_layer
        elif layer == "classical":
            self.circuit = nn.Sequential(
                nn.Linear(self.patch_width, output_count // self.n_patches, bias=False), nn.Tanh()
            )
        elif layer == "none":
            self.circuit, output_count = nn.Identity(), self.n_patches * self.patch_width
        else:
            raise InputError(f'layer must be "quantum", "classical" or "none"; got {layer!r}.')
        self.norm = nn.BatchNorm1d(output_count, eps=BATCH_NORM_EPSILON, affine=False)
        self.head = nn.Sequential(nn.Linear(output_count, hidden), nn.ELU(), nn.Linear(hidden, n_classes))

    def forward(self, x: Tensor) -> Tensor:
        """Return logits of shape (batch, n_classes).

        Args:
            x: Features of shape (batch, in_features).
        """
        return self.run_head(self.run_circuit(self.map(x)))

    def run_circuit(self, x: Tensor) -> Tensor:
        """Return the outputs of the circuit that are not constant, or those of its control.

        Args:
            x: The circuit's inputs, of shape (batch, inputs).
        """
        if not isinstance(self.circuit, QuantumLayer):
            x = nn.functional.pad(x, (0, self.n_patches * self.patch_width - x.shape[1]))
            patches = x.unflatten(1, (self.n_patches, -1))
            patches = nn.functional.normalize(patches, dim=2) if self.normalizes_inputs else patches
            return self.circuit(patches).flatten(1)
        outputs = self.circuit(x).index_select(1, self.output_indices)
        if self.training and self.noise:
            attenuation = 1 - self.noise * torch.rand_like(outputs)
            outputs = outputs * attenuation + self.noise / ADDITIVE_NOISE_RATIO * torch.randn_like(outputs)
        return outputs

    def run_head(self, outputs: Tensor) -> Tensor:
        """Return logits of shape (batch, n_classes).

        Args:
            outputs: The result of `run_circuit`.
        """
        return self.head(self.norm(outputs))
