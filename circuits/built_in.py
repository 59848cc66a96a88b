"""Write each built-in circuit as OpenQASM 3 and as an SVG diagram.

python circuits/built_in.py [OUTPUT_DIRECTORY]

By default the files go next to this script.
"""

import sys
from pathlib import Path

from qiskit import qasm3

from qhar.circuits import ANSATZES, QuantumLayer, draw_svg, to_template

output_directory = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
layers = {name: QuantumLayer(ansatz=name) for name in ANSATZES}
layers["convolution"] = QuantumLayer(encoding="block-amplitude", entanglement="line", observables="pairs")
layers["staircase"] = QuantumLayer(encoding="staircase", entanglement="line")

for name, layer in layers.items():
    (output_directory / f"{name}.qasm").write_text(qasm3.dumps(to_template(layer)), encoding="utf-8")
    (output_directory / f"{name}.svg").write_text(draw_svg(layer), encoding="utf-8")
    print(f"{name}: {layer.in_features} inputs, {len(layer.weight)} weights")
