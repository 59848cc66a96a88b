"""Placement of copies of a routed circuit side by side on a wide device, so that one shot runs them all.

A shot's billed time is mostly the reset between shots, which the copies share. They use disjoint qubits that
no coupler joins, to limit crosstalk. A `RoutedCircuit` is a circuit in a device's native gates, on physical
qubits; its `fidelity` is the estimated probability of no error before the readout.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import rustworkx
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister
from qiskit.circuit import ParameterVector
from qiskit.transpiler import Target

from qhar.circuits.hardware.routing import MIN_FIDELITY, RoutedCircuit, estimate_fidelity_and_duration

MIN_RELATIVE_FIDELITY = 0.85  # of a further copy, to that of the transpiler's own placement
MAX_LAYOUTS, MAX_SEARCH_STEPS = 5_000, 1_000_000

type Layout = dict[int, int]  # from each physical qubit of the routed circuit to that of a copy


def place_copies(routed: RoutedCircuit, target: Target, max_count: int) -> list[RoutedCircuit]:
    """Return `routed` and up to `max_count - 1` copies of it, greedily on the best remaining qubits."""
    if max_count == 1 or (coupling_map := target.build_coupling_map()) is None:
        return [routed]
    gate_counts = Counter(
        (gate.name, tuple(routed.circuit.find_bit(qubit).index for qubit in gate.qubits))
        for gate in routed.circuit.data
        if gate.name != "barrier"
    )

    def estimate_success(layout: Layout) -> float:
        """Return the probability of no gate or readout error; 0 if the qubits lack a gate."""
        success = 1.0
        for (name, qubits), count in gate_counts.items():
            calibration = target[name].get(tuple(layout[qubit] for qubit in qubits))
            success *= (1 - (calibration.error or 0)) ** count if calibration else 0
        return success

    def get_neighborhood(layout: Layout) -> set[int]:
        return set(layout.values()).union(*map(coupling_map.graph.neighbors_undirected, layout.values()))

    identity = {qubit: qubit for _, qubits in gate_counts for qubit in qubits}
    edges = [qubits for _, qubits in gate_counts if len(qubits) == 2]
    layouts = [
        (estimate_success(each), each) for each in _find_layouts([*identity], edges, coupling_map.graph)
    ]
    copies, reserved = [routed], get_neighborhood(identity)
    min_success = MIN_RELATIVE_FIDELITY * estimate_success(identity)
    for success, layout in sorted(layouts, key=lambda candidate: -candidate[0]):
        if len(copies) == max_count or success <= min_success:
            break
        if reserved.isdisjoint(layout.values()):
            copy = _apply_layout(routed, layout, target)
            # Unlike `success`, the fidelity includes the decoherence of idle qubits.
            if copy.fidelity > max(MIN_RELATIVE_FIDELITY * routed.fidelity, MIN_FIDELITY):
                copies.append(copy)
                reserved |= get_neighborhood(layout)
    return copies


def merge_copies(
    copies: Sequence[RoutedCircuit], parameter_values: np.ndarray
) -> tuple[QuantumCircuit, np.ndarray]:
    """Return one circuit that holds all `copies`, and its parameter values.

    Copy k takes the rows k, k + len(copies), … of `parameter_values`, and writes the k-th group of classical
    bits. The first rows are repeated to fill the last run.
    """
    row_count, column_count = parameter_values.shape
    parameters, bit_count = ParameterVector("θ", len(copies) * column_count), copies[0].circuit.num_clbits
    circuit = QuantumCircuit(*copies[0].circuit.qregs, ClassicalRegister(len(copies) * bit_count, "meas"))
    for index, copy in enumerate(copies):
        renamed = [parameters[index * column_count + each.index] for each in copy.circuit.parameters]
        bits = range(index * bit_count, (index + 1) * bit_count)
        circuit.compose(copy.circuit.assign_parameters(renamed), clbits=bits, inplace=True)
    table = np.resize(parameter_values, (math.ceil(row_count / len(copies)), len(parameters)))
    return circuit, replace(copies[0], circuit=circuit).select_parameters(table)


def _find_layouts(
    qubits: list[int], edges: Sequence[tuple[int, ...]], coupling_graph: rustworkx.PyDiGraph
) -> Iterator[Layout]:
    """Yield embeddings in `coupling_graph` of the circuit's `qubits` and two-qubit gates' `edges`."""
    graph: rustworkx.PyDiGraph = rustworkx.PyDiGraph(multigraph=False)
    graph.add_nodes_from(qubits)
    graph.add_edges_from_no_data([(qubits.index(first), qubits.index(second)) for first, second in edges])
    mappings = rustworkx.digraph_vf2_mapping(
        coupling_graph, graph, id_order=False, subgraph=True, induced=False, call_limit=MAX_SEARCH_STEPS
    )
    for mapping in islice(mappings, MAX_LAYOUTS):
        yield {qubits[node]: physical_qubit for physical_qubit, node in mapping.items()}


def _apply_layout(routed: RoutedCircuit, layout: Layout, target: Target) -> RoutedCircuit:
    source = routed.circuit
    circuit = QuantumCircuit(QuantumRegister(source.num_qubits, "q"), *source.cregs)
    for gate in source.data:
        qubits = [layout[source.find_bit(qubit).index] for qubit in gate.qubits]
        circuit.append(gate.operation, qubits, gate.clbits, copy=False)
    measured_qubits = tuple(layout[qubit] for qubit in routed.measured_qubits)
    return RoutedCircuit(circuit, measured_qubits, *estimate_fidelity_and_duration(circuit, target))
