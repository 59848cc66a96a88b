"""The result of `qhar.diagnose`: a circuit's expressibility, entanglement and gradient variances."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from qhar.report.page import CaptionedFigure, render_notebook_html
from qhar.report.tables import Table

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

GRADIENT_NOTE = (
    "The table has the variance of each cost's partial derivative with respect to one weight. The global cost"
    " measures all qubits jointly, and the local cost each qubit separately. A variance that decays"
    " exponentially with the number of qubits is a barren plateau."
)


@dataclass(frozen=True)
class GradientRow:
    """The gradient variances at one circuit size, over random weights.

    Attributes:
        n_qubits: The number of qubits.
        n_layers: The number of ansatz layers, or None for a circuit of fixed size.
        global_cost: The variance for a cost that measures all qubits jointly.
        local_cost: The variance for a cost that measures each qubit separately.
    """

    n_qubits: int
    n_layers: int | None
    global_cost: float
    local_cost: float


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """The result of `diagnose`. It prints as a table, in a terminal or a notebook.

    Attributes:
        expressibility: The divergence of the circuit's distribution of state fidelities from that of
            Haar-random states. Lower is more expressive.
        entangling_capability: The mean Meyer-Wallach entanglement of the circuit's states, in [0, 1].
        haar_entanglement: The same mean for Haar-random states, for comparison.
        gradients: The gradient variances at each size. Empty if the circuit has no trainable weights.
    """

    expressibility: float
    entangling_capability: float
    haar_entanglement: float
    gradients: Sequence[GradientRow]

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as JSON-serialisable data."""
        return asdict(self)

    def to_frame(self) -> pd.DataFrame:
        """Return `gradients` as a data frame, with a row for each circuit size."""
        import pandas as pd

        return pd.DataFrame(map(asdict, self.gradients))

    def table(self) -> Table:
        """Return `gradients` as a table, which has `text()`, `markdown()` and `latex()`."""
        rows = [
            [str(row.n_qubits), str(row.n_layers or "–"), f"{row.global_cost:.2e}", f"{row.local_cost:.2e}"]
            for row in self.gradients
        ]
        return Table("gradients", ["Qubits", "Layers", "Global cost", "Local cost"], rows, n_text_columns=0)

    def figure(self) -> Figure:
        """Return a matplotlib figure of gradient variance against qubit count, with a line for each depth."""
        from qhar.report.figures import plot_gradient_variances

        return plot_gradient_variances([asdict(row) for row in self.gradients])

    def __repr__(self) -> str:
        summary = "\n".join(self._build_summary())
        return "\n\n".join([summary, self.table().text(), GRADIENT_NOTE]) if self.gradients else summary

    def _repr_html_(self) -> str:
        figures = [CaptionedFigure("gradients", self.figure())] if len(self.gradients) > 1 else []
        return render_notebook_html(self._build_summary(), self.table(), [GRADIENT_NOTE], figures)

    def _build_summary(self) -> list[str]:
        return [
            f"Expressibility: {self.expressibility:.3g} (divergence from Haar; lower is more expressive)",
            f"Entangling capability: {self.entangling_capability:.3f}"
            f" (Haar-random states have {self.haar_entanglement:.3f})",
        ]
