"""Plot the paper's skeleton descriptors for a synthetic lift. Usage: joints.py [OUTPUT_DIRECTORY]"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from qhar.data.joints import LAYOUTS
from qhar.data.synthetic import render_scene
from qhar.features.skeleton import geometry

output_directory = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
clip, layout = render_scene("lift"), LAYOUTS["qhar23"]
joints, bones, get_joint_index = clip.joints, np.array(layout.bones), layout.joints.index
times = np.arange(len(joints)) / clip.rate

figure = Figure(figsize=(10, 2.8), layout="constrained")
pose_axes, distance_axes, angle_axes = figure.subplots(1, 3)
for pose in geometry.align_procrustes(joints[::8], joints[0]):
    pose_axes.plot(*pose[bones, :2].transpose(2, 1, 0), color="tab:blue", alpha=0.4)
pose_axes.set(title="Procrustes-aligned poses", aspect="equal", xticks=[], yticks=[])
pose_axes.invert_yaxis()

joint_pair = get_joint_index("right_hand"), get_joint_index("right_ankle")
geodesic = geometry.compute_geodesic_distances(geometry.compute_euclidean_distances(joints, bones), bones)
distance_axes.plot(times, geodesic[:, *joint_pair], label="geodesic")
distance_axes.plot(
    times, geometry.compute_euclidean_distances(joints, np.array([joint_pair])), label="straight"
)
distance_axes.set(title="From hand to ankle", xlabel="seconds", ylabel="metres")
distance_axes.legend()

leg_bones = np.array(
    [
        [get_joint_index("right_hip"), get_joint_index("right_knee")],
        [get_joint_index("right_knee"), get_joint_index("right_ankle")],
    ]
)
angle_axes.plot(times, geometry.compute_relative_angles(joints, leg_bones, np.array([[0, 1]])))
angle_axes.set(title="Thigh against shin", xlabel="seconds", ylabel="radians")
figure.savefig(output_directory / "skeleton.png", dpi=80)
