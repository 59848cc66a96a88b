"""Plot the fuzzy clusters and descriptor weights of synthetic clips. Usage: fuzzy.py [OUTPUT_DIRECTORY]"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import qhar
from qhar.data.synthetic import make_dataset

output_directory = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
with tempfile.TemporaryDirectory() as clip_directory:
    data = make_dataset(clip_directory, classes=["carry", "drink", "lift"], people=3, seconds=1.5)
    blocks = qhar.extract(data, preset="light")

block_widths = {name: block.shape[1] for name, block in blocks.items()}
weighting = qhar.FuzzyWeighting(blocks=block_widths).fit(np.hstack([*blocks.values()]), data.labels)
clusters = weighting.summarize_clusters()

figure = Figure(figsize=(8, 3), layout="constrained")
cluster_axes, weight_axes = figure.subplots(1, 2)
cluster_axes.scatter(*np.transpose(clusters["points"]), c=clusters["cluster"], s=6, cmap="viridis")
cluster_axes.set(
    title=f"Features by class profile; silhouette {clusters['silhouette']:.2f}", xticks=[], yticks=[]
)
weight_axes.barh([*weighting.descriptor_weights_], [*weighting.descriptor_weights_.values()])
weight_axes.set(title="Weight of each descriptor")
figure.savefig(output_directory / "fuzzy.png", dpi=80)
