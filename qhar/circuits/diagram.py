"""Layout and rendering of circuit diagrams with matplotlib.

Qiskit's matplotlib drawer is several times slower, and imports pyplot. This module takes a `CircuitSetup`
instead of a layer, so that both `QuantumLayer._repr_html_` and `analysis.drawing` can import it.

In `setup`, `encoding` prepares a row's state, with the gates of its `loader` if it `takes_angles`; `ansatz`
is the gates that follow; and each of `readout.bases` is a string with the measured axis of each qubit. Gate
labels name inputs `x` and weights `w`.
"""

from base64 import b64encode
from contextlib import suppress
from html import escape
from io import StringIO
from typing import TYPE_CHECKING

from qhar.circuits.backends.base import CircuitSetup
from qhar.circuits.ir.circuit import Circuit, Gate
from qhar.circuits.ir.formula import list_variables
from qhar.circuits.validation import validate_integer
from qhar.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_COLUMNS = 1_000
GRID_SPACING_INCHES = 0.45  # between two wires, and between two columns
LINE_COLOR, BACKGROUND_COLOR, ENCODING_COLOR, ANSATZ_COLOR = "#22303c", "#ffffff", "#fde3c0", "#cfe3f7"


def render_figure(setup: CircuitSetup) -> Figure:
    """Draw the encoding, the gates and the measurement. Raise `InputError` beyond `MAX_COLUMNS` columns."""
    from matplotlib.figure import Figure

    encoding, bases, n_qubits = setup.encoding, setup.readout.bases, setup.ansatz.n_qubits
    loader_gates = _assign_columns(encoding.loader, 0) if encoding.takes_angles else []
    # Amplitude encoding is drawn as one box for each block of qubits, in column 0.
    start = max((column + 1 for column, _ in loader_gates), default=0 if encoding.takes_angles else 1)
    ansatz_gates = _assign_columns(setup.ansatz, start)
    end = max((column + 1 for column, _ in ansatz_gates), default=start)
    validate_integer("The number of columns in a drawing", end, 1, MAX_COLUMNS)

    row_count = n_qubits + 0.6 * (setup.n_patches > 1)  # with room for the caption
    size = (end + 2.4) * GRID_SPACING_INCHES, (row_count + 0.2) * GRID_SPACING_INCHES
    figure = Figure(figsize=size, facecolor=BACKGROUND_COLOR)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-1.7, end + 0.7), ylim=(row_count - 0.4, -0.6))
    axes.set_axis_off()
    axes.hlines(range(n_qubits), -0.9, end, color=LINE_COLOR, linewidth=0.8, zorder=0)
    for qubit in range(n_qubits):
        axes.text(-1, qubit, f"q{qubit}", ha="right", va="center", color=LINE_COLOR, fontsize=9)
    for block in () if encoding.takes_angles else encoding.blocks:
        label = "Amplitude encoding" if len(block) > 3 else "Load x"
        _draw_box(axes, 0, block[0], block[-1], label, ENCODING_COLOR)
    if setup.n_patches > 1:
        axes.text(-1.5, n_qubits, format_patch_caption(setup.n_patches), color=LINE_COLOR, fontsize=8)
    # A loader stores its angles as weights, but they are the row's inputs, so they are relabelled.
    for column, gate in loader_gates:
        _draw_gate(axes, column, gate, _format_label(gate).replace("w", "x"), ENCODING_COLOR)
    for column, gate in ansatz_gates:
        _draw_gate(
            axes, column, gate, _format_label(gate), ENCODING_COLOR if gate.depends_on("x") else ANSATZ_COLOR
        )
    is_uniform = all(len(set(basis)) == 1 for basis in bases)
    label = f"Measure {', '.join(basis[0] for basis in bases)}" if is_uniform else "Measure"
    _draw_box(axes, end, 0, n_qubits - 1, label, BACKGROUND_COLOR)
    return figure


def format_patch_caption(n_patches: int) -> str:
    """Return the note below the diagram of a circuit that runs on `n_patches` patches."""
    return f"× {n_patches} patches, with shared weights"


def render_svg(setup: CircuitSetup) -> str:
    """Return `render_figure(setup)` as an SVG document, with no timestamp or random ids."""
    from matplotlib import rc_context

    with rc_context({"svg.hashsalt": "qhar", "svg.fonttype": "none"}), StringIO() as buffer:
        render_figure(setup).savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
        return buffer.getvalue()


def render_html(setup: CircuitSetup, caption: str) -> str:
    """Return HTML for a notebook: `caption`, then the diagram unless it exceeds `MAX_COLUMNS`."""
    html = f"<code>{escape(caption)}</code>"
    with suppress(InputError):
        source = f"data:image/svg+xml;base64,{b64encode(render_svg(setup).encode()).decode()}"
        html += f'<div style="overflow-x: auto"><img style="max-width: none" src="{source}"></div>'
    return html


def _assign_columns(circuit: Circuit, start: int) -> list[tuple[int, Gate]]:
    """Pair each gate with the first column from `start` in which all the wires that it spans are free."""
    free_columns, layout = [start] * circuit.n_qubits, []
    for gate in circuit.gates:
        span = slice(min(gate.qubits), max(gate.qubits) + 1)
        column = max(free_columns[span])
        free_columns[span] = [column + 1] * len(free_columns[span])
        layout.append((column, gate))
    return layout


def _format_label(gate: Gate) -> str:
    """Return the gate's name above at most two of its variables, which is what fits in a box."""
    names = list(dict.fromkeys(f"{prefix}{index}" for prefix, index in list_variables(gate.angle)))
    return f"{gate.name.upper()}\n{','.join(names) if len(names) < 3 else names[0] + '…'}".strip()


def _draw_gate(axes: Axes, column: int, gate: Gate, label: str, color: str) -> None:
    control, target = gate.qubits[0], gate.qubits[-1]
    if control == target:
        _draw_box(axes, column, target, target, label, color)
        return
    dots = [0] if gate.name == "cx" else [0, 1]
    axes.plot([column] * 2, gate.qubits, "o-", color=LINE_COLOR, linewidth=0.8, markersize=5, markevery=dots)
    if gate.name == "cx":
        for marker in "o+":
            axes.plot(
                column, target, marker, color=LINE_COLOR, markersize=11, fillstyle="none", markeredgewidth=0.8
            )


def _draw_box(axes: Axes, column: int, top: int, bottom: int, label: str, color: str) -> None:
    from matplotlib.patches import Rectangle

    corner, height = (column - 0.4, top - 0.4), bottom - top + 0.8
    axes.add_patch(Rectangle(corner, 0.8, height, facecolor=color, edgecolor=LINE_COLOR, linewidth=0.8))
    size, rotation = (8, 90) if bottom > top else (7, 0)
    axes.text(
        column,
        (top + bottom) / 2,
        label,
        ha="center",
        va="center",
        color=LINE_COLOR,
        size=size,
        rotation=rotation,
    )
