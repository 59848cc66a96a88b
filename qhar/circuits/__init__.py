"""Parameterised quantum circuits as torch layers, on simulators and devices. It is independent of video.

Imports run one way. `ir` describes a circuit, and `interop`, `ansatz` and `assembly` build that description.
`backends` run it, with `hardware` for devices. `layer` joins both; `export` and `analysis` read a layer.
"""

from qhar.circuits.analysis.cost import (
    GateCount,
    build_run_plans,
    count_flops,
    count_gates,
    dry_run,
    executions,
)
from qhar.circuits.analysis.drawing import draw_figure, draw_svg, draw_text
from qhar.circuits.ansatz import ANSATZES, ENTANGLEMENTS, ansatz_to_dict
from qhar.circuits.assembly import ENCODINGS, abbreviate_argument, serialize_arguments
from qhar.circuits.backends import Backend, BackendSpec
from qhar.circuits.export import resolved, to_qasm, to_qiskit, to_template
from qhar.circuits.gradients import GRADIENTS
from qhar.circuits.hardware.mitigation import MITIGATIONS
from qhar.circuits.hardware.plan import RunPlan, combine_plans
from qhar.circuits.ir.observables import OBSERVABLES
from qhar.circuits.layer import QuantumLayer

__all__ = [
    "ANSATZES",
    "ENCODINGS",
    "ENTANGLEMENTS",
    "GRADIENTS",
    "MITIGATIONS",
    "OBSERVABLES",
    "Backend",
    "BackendSpec",
    "GateCount",
    "QuantumLayer",
    "RunPlan",
    "abbreviate_argument",
    "ansatz_to_dict",
    "build_run_plans",
    "combine_plans",
    "count_flops",
    "count_gates",
    "draw_figure",
    "draw_svg",
    "draw_text",
    "dry_run",
    "executions",
    "resolved",
    "serialize_arguments",
    "to_qasm",
    "to_qiskit",
    "to_template",
]
