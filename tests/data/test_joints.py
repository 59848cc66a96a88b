import numpy as np
import pytest
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from qhar.data import load_dataset
from qhar.data.joints import LAYOUTS
from qhar.data.skeleton.reading import read_skeleton


@pytest.mark.parametrize("name", LAYOUTS)
def test_layout_has_distinct_joints_and_symmetric_connected_bones(name):
    layout = LAYOUTS[name]
    count = {"qhar23": 23, "kinect-v1": 20, "kinect-v2": 25, "msr-action3d": 20, "utd-mhad": 20}.get(name)
    assert len(set(layout.joints)) == len(layout.joints) == (count or int(name[-2:]))
    graph = coo_array((np.ones(len(layout.bones)), np.transpose(layout.bones)), (len(layout.joints),) * 2)
    assert connected_components(graph, directed=False)[0] == 1
    mirrored_names = [
        n.replace("left", "right") if "left" in n else n.replace("right", "left") for n in layout.joints
    ]
    bones = [
        {frozenset((names[a], names[b])) for a, b in layout.bones}
        for names in (layout.joints, mirrored_names)
    ]
    assert bones[0] == bones[1]


@pytest.mark.parametrize("directory", ["utkinect", "msr_action3d", "utd_mhad"])
def test_layout_joint_names_match_real_anatomy(data_directory, directory):
    skeletons = [read_skeleton(clip) for clip in load_dataset(data_directory / directory)[::10]]
    names = LAYOUTS[skeletons[0].layout].joints
    joints = np.concatenate([skeleton.joints[:, 0][:3] for skeleton in skeletons])
    positions = dict(zip(names, np.median(joints - joints.mean(axis=1, keepdims=True), axis=0), strict=True))
    for side in ("left", "right"):
        legs = ["head", "neck", "spine", "pelvis", *(f"{side}_{n}" for n in ("hip", "knee", "ankle", "toe"))]
        arms = [f"{side}_{n}" for n in ("shoulder", "elbow", "wrist", "hand")]
        assert all((np.diff([positions[name][1] for name in chain]) < 0).all() for chain in (legs, arms))
    assert all(positions[n][0] < positions[n.replace("left", "right")][0] for n in names if "left" in n)
