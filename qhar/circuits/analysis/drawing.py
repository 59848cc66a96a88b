"""Circuit diagrams of a layer or a model, as text, as a matplotlib figure or as SVG."""

from typing import TYPE_CHECKING, Any

from qhar.circuits.diagram import format_patch_caption, render_figure, render_svg
from qhar.circuits.export import to_template
from qhar.circuits.layer import get_quantum_layer

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw_text(model: Any, *, width: int = 110) -> str:
    """Draw the circuit in box-drawing characters, with inputs `x` and weights `w`.

    Args:
        model: A `QuantumLayer`, or a model whose `circuit` is one.
        width: The line width in characters, at which the diagram wraps.

    Returns:
        The diagram, as lines of text.

    Raises:
        InputError: If `model` has no quantum layer.
    """
    from qiskit.circuit import Gate

    layer = get_quantum_layer(model)
    circuit = to_template(layer)
    # The template omits amplitude encoding, in which the row itself is the state, so boxes represent it.
    for block in () if layer.encoding.takes_angles else layer.encoding.blocks:
        circuit = circuit.compose(Gate("load(x)", len(block), []), block, front=True)
    lines = [line.rstrip() for line in circuit.draw("text", fold=width).lines()]
    return "\n".join([*lines, format_patch_caption(layer.n_patches)] if layer.n_patches > 1 else lines)


def draw_figure(model: Any) -> Figure:
    """Draw the circuit with matplotlib.

    Args:
        model: A `QuantumLayer`, or a model whose `circuit` is one.

    Returns:
        A figure that is not registered with pyplot.

    Raises:
        InputError: If `model` has no quantum layer, or the diagram needs more than 1,000 columns.
    """
    # `backend.setup` holds the layer's state preparation, gates and measurements, without its weights.
    return render_figure(get_quantum_layer(model).backend.setup)


def draw_svg(model: Any) -> str:
    """Draw the circuit as SVG.

    Args:
        model: A `QuantumLayer`, or a model whose `circuit` is one.

    Returns:
        The figure of `draw_figure` as an SVG document, which is identical for identical circuits.

    Raises:
        InputError: If `model` has no quantum layer, or the diagram needs more than 1,000 columns.
    """
    return render_svg(get_quantum_layer(model).backend.setup)
