"""The default backend: it pools preallocated simulators, and exposes their adjoint gradients to autograd.

A `Simulator` holds the buffers for one batch size. With `training=True` it stores the state after each
*moment* (layer of gates), which its hand-written backward pass, the adjoint method, reads. A
`CompiledCircuit` holds the constant tables that simulators share. A *function transform* is `torch.vmap`,
`torch.func` or forward-mode differentiation; these cannot trace buffer writes, so they use the slower,
out-of-place `compute_expectations`. `setup.shots` is the number of measurement samples, or None for exact
outputs.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch._C._functorch import is_legacy_batchedtensor

from qhar.circuits.backends.base import Backend, CircuitSetup
from qhar.circuits.backends.spec import BackendSpec
from qhar.circuits.backends.torch.compiled import CompiledCircuit
from qhar.circuits.backends.torch.functional import compute_expectations
from qhar.circuits.backends.torch.schedule import schedule_moments
from qhar.circuits.backends.torch.simulator import Simulator
from qhar.circuits.ir.encoding import compute_product_state
from qhar.circuits.transforms import check_no_transform, is_transform_active
from qhar.circuits.validation import check_available_memory

MAX_CHUNK_AMPLITUDES = 2**16  # simulated at a time on a CPU, so that the working set stays in its cache
MIN_CHUNK_ROWS = 16  # to fill the CPU's vector registers
MAX_POOLED_SIMULATORS = 4
MAX_POOLED_SIMULATOR_BYTES = 2**26  # a larger one is discarded: allocating it is cheap relative to running it


class TorchBackend(Backend):
    """Runs `Simulator` in inference mode, which lowers torch's overhead per call.

    Results are cloned into normal tensors. Under a function transform it uses `compute_expectations` instead.
    """

    batches_angles = True

    def __init__(self, setup: CircuitSetup, rng: np.random.Generator, spec: BackendSpec) -> None:
        super().__init__(setup, rng, spec)
        self._compiled: dict[tuple[torch.dtype, torch.device], CompiledCircuit] = {}
        self._pool: dict[tuple[CompiledCircuit, int, bool], Simulator] = {}  # least recently used first
        moments, encoding = schedule_moments(setup.ansatz), setup.encoding
        check_available_memory("Simulating this circuit", 32 * len(moments) << encoding.n_qubits)
        # A product state stays factorised through the first moment, if that has the same groups of qubits.
        is_factorized = encoding.blocks == [block.qubits for block in moments[0].blocks]
        self.factor_sizes = (
            [2 ** len(b) for b in encoding.blocks] if is_factorized else [2**encoding.n_qubits]
        )

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_compiled": {}, "_pool": {}}  # unpickled views would no longer share memory

    def run(self, rows: Tensor, angles: Tensor) -> Tensor:
        if is_transform_active():
            if self.setup.shots is not None:
                check_no_transform()
            return self.compute_traceable_outputs(self._encode_rows(rows), angles)
        if torch.is_grad_enabled() and (rows.requires_grad or angles.requires_grad):
            return _AdjointGradient.apply(self._encode_rows(rows), angles, self)
        outputs, size = [], self._get_chunk_rows(rows)
        with torch.inference_mode():
            for start in range(0, rows.shape[0], size):
                chunk = rows[start : start + size]
                chunk_angles = angles[start : start + size] if angles.ndim == 2 else angles
                simulator = self.acquire_simulator(chunk, training=False)
                outputs.append(self.run_simulator(simulator, self._encode_rows(chunk), chunk_angles).clone())
                self.release_simulator(simulator)
        return torch.cat(outputs)

    def compute_traceable_outputs(self, amplitudes: Tensor, angles: Tensor) -> Tensor:
        """Return the exact outputs by out-of-place operations. `amplitudes` is the concatenated factors."""
        state = compute_product_state(amplitudes.split(self.factor_sizes, dim=1))
        return compute_expectations(self.setup, state, angles)

    def run_simulator(self, simulator: Simulator, amplitudes: Tensor, angles: Tensor) -> Tensor:
        """Run a forward pass, and return its outputs: exact, or sampled if `setup.shots` is set."""
        exact = simulator.forward(amplitudes, angles)
        if self.setup.shots is None:
            return exact
        probabilities = simulator.compute_probabilities().cpu().numpy()
        sampled = self.setup.readout.compute_outputs(probabilities, self.setup.shots, self.rng)
        return torch.from_numpy(sampled).to(exact)

    def acquire_simulator(self, rows: Tensor, *, training: bool) -> Simulator:
        """Return a simulator for the size, dtype and device of `rows`, reserved until it is released."""
        key, n_rows = (rows.dtype, rows.device), rows.shape[0]
        if key not in self._compiled:
            self._compiled[key] = CompiledCircuit(
                self.setup.ansatz, self.setup.readout, self.factor_sizes, *key
            )
        compiled = self._compiled[key]
        if simulator := self._pool.pop((compiled, n_rows, training), None):
            return simulator
        if rows.is_cpu:
            check_available_memory("This batch", compiled.estimate_bytes(n_rows, training))
        return Simulator(compiled, n_rows, self._get_chunk_rows(rows), training=training)

    def release_simulator(self, simulator: Simulator) -> None:
        """Return `simulator` to the pool, and evict the least recently used ones."""
        if simulator.n_bytes <= MAX_POOLED_SIMULATOR_BYTES:
            self._pool[simulator.compiled, simulator.n_rows, simulator.training] = simulator
            for key in list(self._pool)[:-MAX_POOLED_SIMULATORS]:
                self._pool.pop(key, None)

    def _encode_rows(self, rows: Tensor) -> Tensor:
        if len(self.factor_sizes) == 1:
            return self.setup.encoding.compute_amplitudes(rows)
        return torch.cat(self.setup.encoding.compute_factors(rows), dim=1)

    def _get_chunk_rows(self, rows: Tensor) -> int:
        cpu_rows = max(MAX_CHUNK_AMPLITUDES >> self.setup.ansatz.n_qubits, MIN_CHUNK_ROWS)
        return cpu_rows if rows.is_cpu else rows.shape[0]


class _AdjointGradient(torch.autograd.Function):
    """Holds one simulator, with its stored states, from the forward pass until the backward pass."""

    @staticmethod
    def forward(ctx: Any, amplitudes: Tensor, angles: Tensor, backend: TorchBackend) -> Tensor:
        with torch.inference_mode():
            ctx.backend, ctx.simulator = backend, backend.acquire_simulator(amplitudes, training=True)
            outputs = backend.run_simulator(ctx.simulator, amplitudes, angles)
        ctx.save_for_backward(amplitudes, angles)
        return outputs.clone()

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        amplitudes, angles = ctx.saved_tensors
        if torch.is_grad_enabled() or is_transform_active() or is_legacy_batchedtensor(grad_output):
            # This backward pass is itself being differentiated or vectorised.
            vjp = torch.func.vjp(ctx.backend.compute_traceable_outputs, amplitudes, angles)[1]
            return *vjp(grad_output), None
        simulator, ctx.simulator = ctx.simulator, None
        grad_amplitudes = torch.empty_like(amplitudes) if ctx.needs_input_grad[0] else None
        with torch.inference_mode():
            if simulator is None:  # released by an earlier backward pass with retain_graph=True
                simulator = ctx.backend.acquire_simulator(amplitudes, training=True)
                simulator.forward(amplitudes, angles)
            grad_angles = simulator.backward(grad_output, grad_amplitudes)
        ctx.backend.release_simulator(simulator)
        return grad_amplitudes, torch.from_numpy(grad_angles).to(angles), None
