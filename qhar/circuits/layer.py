"""`QuantumLayer`: a parameterised quantum circuit as a torch module.

The forward pass validates the rows, evaluates the rotation angles from the weights and inputs, and passes
both to a backend. If the backend is not differentiable, gradients come from parameter shift (two extra
runs per angle) or SPSA (two extra runs along one random direction). The *ansatz* is the trainable gates, and
a *feature map* is a sequence of gates whose angles depend on the row. A row may be cut into *patches*, each
of which the backend receives as a row of its own.
"""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from qhar.circuits.assembly import assemble_circuit, circuit_to_arguments, qiskit_to_arguments
from qhar.circuits.backends import BackendSpec
from qhar.circuits.backends.base import CircuitSetup
from qhar.circuits.diagram import render_html
from qhar.circuits.gradients import GRADIENTS, run_with_shift_gradient
from qhar.circuits.hardware.mitigation import MITIGATIONS
from qhar.circuits.ir.angles import AngleEvaluator
from qhar.circuits.ir.circuit import MAX_QUBITS
from qhar.circuits.ir.encoding import MAX_LOADER_QUBITS
from qhar.circuits.ir.readout import Readout
from qhar.circuits.validation import validate_boolean, validate_choice, validate_integer
from qhar.errors import InputError
from qhar.settings import STANDALONE, Runtime

MAX_SHOTS = 10**9
MAX_PATCHES = 1_000
DEFAULT_BLOCK_AMPLITUDE_PATCHES = 5


class QuantumLayer(nn.Module):
    """Encode each row in a quantum state, apply a trainable circuit, and return expectation values.

    Maps (..., in_features) to (..., out_features). The `state_dict` is the same on every backend.

    Args:
        n_qubits: The number of qubits n, from 2 to 20.
        n_layers: The number of layers of a built-in ansatz, from 0 to 1,000.
        ansatz: "ry", "mixed", "rxyz", a parameterised Qiskit circuit, or the output of `ansatz_to_dict`.
        entanglement: The two-qubit gate topology of a built-in ansatz: "ring", "line" or "none".
        encoding: "amplitude" zero-pads up to 2^n values and normalises them. "block-amplitude", which is
            shallow enough for a real device, gives each block of k qubits 2^k - 1 values behind a constant 1.
            "angle" takes one RY angle per qubit, and "staircase" the 3n - 2 angles of another shallow state
            preparation. A Qiskit feature map takes its parameters, in their order. Angles are in radians.
        backend: "torch", "aer", "pennylane[:<device>]", "depolarizing:<strength>", "fake:<name>",
            "ibm:<name>", a Qiskit `BackendV2`, an Aer `NoiseModel`, or a subclass of `Backend`.
        shots: Samples per measurement basis. None means exact values on a simulator, and 1,024 on a device.
        seed: Seeds the initial weights and the shots. With None, both follow torch's global generator.
        gradient: "auto" is exact on a simulator, even with shots, and "parameter-shift" on a device.
            "spsa" estimates the gradient from two runs, whatever the number of weights.
        max_executions: The most executions (circuits × shots) that this layer and its copies may send to a
            paid backend, over their lifetime.
        allow_noisy: Whether to run on a real device even if the expected fidelity is below 0.25.
        observables: "singles" is ⟨X⟩ of every qubit, then ⟨Y⟩, then ⟨Z⟩. "pairs" adds the two-qubit
            correlators that the same shots give. Or a list of Pauli strings and `SparsePauliOp` sums.
        reupload: Data re-uploading: whether to repeat an angle-based encoding before every layer of a
            built-in ansatz.
        mitigation: Error mitigation on a noisy backend: "none", "readout", or "zne", which adds zero-noise
            extrapolation and runs three times as many circuits.
        block_qubits: The size k of the blocks of "block-amplitude". The last block has the remaining qubits.
        n_patches: Cut each row into this many consecutive patches, run the circuit on each with the same
            weights, and concatenate the outputs: a quantum convolution. None is 5 for "block-amplitude", and
            1 for any other encoding.

    Attributes:
        weight: The trainable parameters (n_weights,), in radians. In "ry" and "mixed", entry
            `l * n_qubits + q` is qubit q in layer l.
        in_features: The number of input columns, over all patches. Amplitude encodings also accept fewer.
        out_features: The number of observables, times `n_patches`.
        informative: A bool mask (out_features,), False where an output is constant, as ⟨Y⟩ of a real circuit.
        encoding: The state preparation. Its `takes_angles` says whether inputs are angles or amplitudes.
        ansatz: The gates after the state preparation, including those of a feature map.
        readout: The measurements. Its `observables` lists the observable of each output of a patch.
        backend: The `Backend` that runs the circuit.

    Raises:
        InputError: If an argument is invalid, or the simulation would not fit in memory.
    """

    informative: Tensor

    # `STANDALONE` and `Runtime` are settings objects, which only supply the default values.
    def __init__(
        self,
        n_qubits: int = STANDALONE.circuit.n_qubits,
        n_layers: int = STANDALONE.circuit.n_layers,
        ansatz: Any = STANDALONE.circuit.ansatz,
        entanglement: str = STANDALONE.circuit.entanglement,
        encoding: Any = STANDALONE.circuit.encoding,
        backend: Any = STANDALONE.circuit.backend,
        shots: int | None = STANDALONE.circuit.shots,
        seed: int | None = None,
        gradient: str = STANDALONE.circuit.gradient,
        max_executions: int = Runtime.max_executions,
        allow_noisy: bool = Runtime.allow_noisy,
        observables: Any = STANDALONE.circuit.observables,
        reupload: bool = STANDALONE.circuit.reupload,
        mitigation: str = STANDALONE.circuit.mitigation,
        block_qubits: int = STANDALONE.circuit.block_qubits,
        n_patches: int | None = STANDALONE.circuit.n_patches,
    ) -> None:
        super().__init__()
        self.n_qubits = validate_integer("n_qubits", n_qubits, 2, MAX_QUBITS)
        self.gradient = validate_choice("gradient", gradient, GRADIENTS)
        self.block_qubits = validate_integer("block_qubits", block_qubits, 1, MAX_LOADER_QUBITS)
        reupload = validate_boolean("reupload", reupload)
        self.encoding, self.ansatz = assemble_circuit(
            self.n_qubits, n_layers, ansatz, entanglement, encoding, reupload, self.block_qubits
        )
        if n_patches is None:
            n_patches = DEFAULT_BLOCK_AMPLITUDE_PATCHES if self.encoding.name == "block-amplitude" else 1
        self.n_patches = validate_integer("n_patches", n_patches, 1, MAX_PATCHES)
        self.readout = Readout(observables, self.ansatz)
        self.in_features = self.n_patches * self.encoding.in_features
        self.out_features = self.n_patches * len(self.readout.observables)
        setup = CircuitSetup(
            self.encoding,
            self.ansatz,
            self.readout,
            shots=None if shots is None else validate_integer("shots", shots, 1, MAX_SHOTS),
            mitigation=validate_choice("mitigation", mitigation, MITIGATIONS),
            seed=None if seed is None else validate_integer("seed", seed, 0, 2**64 - 1),
            max_executions=validate_integer("max_executions", max_executions, 0, 10**15),
            allow_noisy=validate_boolean("allow_noisy", allow_noisy),
            n_patches=self.n_patches,
        )
        rng = np.random.default_rng(int(torch.randint(2**62, ())) if seed is None else setup.seed)
        initial_weights = rng.uniform(-1, 1, self.ansatz.n_weights)
        self.weight = nn.Parameter(torch.tensor(initial_weights, dtype=torch.get_default_dtype()))
        self.backend = BackendSpec.parse(backend).build_backend(setup, rng)
        self._angle_evaluator = AngleEvaluator(self.ansatz)
        informative = torch.tensor(self.readout.informative).repeat(self.n_patches)
        self.register_buffer("informative", informative, persistent=False)

    @classmethod
    def from_qiskit(cls, circuit: Any, inputs: Iterable[Any], **options: Any) -> Self:
        """Create a layer that runs a complete Qiskit circuit from the all-zero state.

        Args:
            circuit: A unitary `QuantumCircuit`, whose angles may be any expressions of its parameters.
            inputs: The parameters that take a row's values, in that order. The others become `weight`, in
                the order of `circuit.parameters`.
            **options: `observables`, `backend`, `shots`, `seed`, `gradient`, `mitigation`, `max_executions`,
                `allow_noisy` and `n_patches`, as for the constructor.

        Returns:
            A layer with `in_features == len(inputs)` and random initial weights.

        Raises:
            InputError: If `circuit` is not unitary, `inputs` are not distinct parameters of it, or `options`
                sets an argument that the circuit determines.
        """
        return cls._from_arguments(qiskit_to_arguments(circuit, inputs), options)

    @classmethod
    def from_pennylane(
        cls, qnode: Any, n_inputs: int, weight_shapes: Mapping[str, Any] | None = None, **options: Any
    ) -> Self:
        """Create a layer with the gates and observables of a PennyLane QNode, whose device is not used.

        Args:
            qnode: Called as `qnode(row, **weights)`; it returns `qml.expval` of each output's observable.
            n_inputs: The length of a row.
            weight_shapes: The shape of each weight argument. `weight` holds them flattened, in this order.
            **options: `backend`, `shots`, `seed`, `gradient`, `mitigation`, `max_executions`,
                `allow_noisy` and `n_patches`, as for the constructor.

        Returns:
            A layer with one output per measurement and random initial weights.

        Raises:
            InputError: If `qnode` cannot be traced symbolically or is not unitary, or `options` sets an
                argument that the QNode determines.
        """
        from qhar.circuits.interop.pennylane_import import convert_qnode

        circuit, observables = convert_qnode(qnode, n_inputs, weight_shapes or {})
        return cls._from_arguments(circuit_to_arguments(circuit) | {"observables": observables}, options)

    @classmethod
    def _from_arguments(cls, circuit_arguments: dict[str, Any], options: dict[str, Any]) -> Self:
        if conflicts := sorted(options.keys() & {*circuit_arguments, "n_layers", "entanglement"}):
            raise InputError(f"{conflicts[0]} cannot be given, because the imported circuit determines it.")
        return cls(**circuit_arguments, **options)

    def forward(self, x: Tensor) -> Tensor:
        """Compute the expectation value of each observable for each row.

        Args:
            x: Real inputs (..., in_features), as a tensor or an array.

        Returns:
            A tensor (..., out_features), whose dtype is promoted from those of `x` and `weight`. The
            simulation itself runs in at least float32, even under autocast.

        Raises:
            InputError: If `x` is complex, is not finite, or has the wrong number of columns.
            QharError: If the backend cannot give a required gradient, or `max_executions` or `allow_noisy`
                forbids the run.
        """
        if torch.compiler.is_compiling():
            # Backends compile the circuit themselves, so torch.compile would gain nothing inside them.
            return torch.compiler.disable(self._forward_eager)(x)
        return self._forward_eager(x)

    def _forward_eager(self, x: Tensor) -> Tensor:
        """Reduce any shape, dtype and autocast state to the case that `_run_circuit` handles."""
        weight: Tensor = self.weight
        x = torch.as_tensor(x)
        if x.ndim == 0 or x.is_complex():
            raise InputError(f"x must be rows of real numbers; got dtype {x.dtype}, shape {tuple(x.shape)}.")
        if torch.is_autocast_enabled(device_type := x.device.type):
            with torch.autocast(device_type, enabled=False):
                return self._forward_eager(x)
        if x.ndim != 2:
            rows = x.reshape(x.shape[:-1].numel(), x.shape[-1])
            return self._forward_eager(rows).reshape(*x.shape[:-1], self.out_features)
        if x.dtype == weight.dtype and x.dtype.itemsize >= 4:
            return self._run_circuit(x, weight)
        output_dtype = torch.promote_types(x.dtype, weight.dtype)
        compute_dtype = torch.promote_types(output_dtype, torch.float32)
        return self._run_circuit(x.to(compute_dtype), weight.to(compute_dtype)).to(output_dtype)

    def _run_circuit(self, x: Tensor, weight: Tensor) -> Tensor:
        """Return the outputs for 2-D `x` and `weight`, which are both float32 or both float64."""
        if x.shape[0] == 0:
            return x.new_zeros(0, self.out_features) * weight.sum()
        rows = self.encoding.prepare_rows(x, self.n_patches)
        angles = self._angle_evaluator(rows, weight)
        if self.ansatz.n_inputs:
            rows = rows.detach()  # its gradient flows through the angles
        if self.gradient == "auto" and self.backend.differentiable:
            outputs = self.backend.run_checked(rows, angles)
        else:
            # An angle's formula names the inputs x0, x1, ... and the weights w0, w1, ...
            prefixes = [prefix for prefix, tensor in (("x", x), ("w", weight)) if tensor.requires_grad]
            angle_mask = [any(map(gate.depends_on, prefixes)) for gate in self.ansatz.rotations]
            outputs = run_with_shift_gradient(
                self.backend, rows, angles, angle_mask, spsa=self.gradient == "spsa"
            )
        if self.n_patches > 1:
            outputs = outputs.reshape(-1, self.out_features)
        # `torch.autograd.grad` raises for a tensor that is not in the graph, even an empty one.
        return outputs if self._angle_evaluator.uses_weights else outputs + weight[:0].sum()

    def extra_repr(self) -> str:
        """Return the sizes, backend and shots that `repr(layer)` shows."""
        return (
            f"n_qubits={self.n_qubits}, n_patches={self.n_patches}, in_features={self.in_features}, "
            f"n_weights={len(self.weight)}, backend={type(self.backend).__name__}, "
            f"shots={self.backend.setup.shots}"
        )

    def _repr_html_(self) -> str:
        return render_html(self.backend.setup, caption=repr(self))


def get_quantum_layer(model: Any) -> QuantumLayer:
    """Return `model` if it is a `QuantumLayer`, else `model.circuit`. Raise `InputError` if neither is."""
    layer = model if isinstance(model, QuantumLayer) else getattr(model, "circuit", None)
    if not isinstance(layer, QuantumLayer):
        raise InputError(
            f"model must be a QuantumLayer or have one as its circuit; this {type(model).__name__} has none."
        )
    return layer
