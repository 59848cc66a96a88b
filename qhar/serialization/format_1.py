"""The migration from model format 1 to format 2.

Format 1 stored a flat table of arrays, and left the parameters of its stages implicit. Their values in that
release are written out here, so that later changes to the defaults cannot affect an old model.

A stage is a person detector or a descriptor (feature extractor), and a block is one descriptor's range of
feature columns. The keys here are those of the old formats: "recipe" is the feature extraction configuration,
"perception" its vision settings, "front" a baseline's preprocessing, "fitted" its classifier, "vectors" the
pooling and scaling of blocks, "fuzzy" the supervised feature weights, "reduction" PCA, and "gates" the
quantum circuit of the method "qi-cnn". Dotted key prefixes give the nesting.
"""

import json
from typing import Any

import numpy as np

from qhar.circuits import QuantumLayer, resolved
from qhar.state import State, add_prefix, select_prefix

type Record = dict[str, Any]

VISION_SETTING_NAMES = (
    "rate",
    "denoise",
    "sigma_space",
    "sigma_range",
    "segment",
    "pose",
    "library",
    "brighten",
    "stride",
)
FORMAT_1_DEFAULTS = {
    "library": "opencv",
    "brighten": False,
    "stride": 1,
    "class_scores": "auto",
    "observables": "singles",
    "reupload": False,
    "components": 255,
    "spread": 1.0,
    "teacher": 0.0,
}
POSE_PARAMETERS = {"sha256": "e9a5c5cb17f736fafd4c2ec1da3b3d331d6edbe8a0d32395855aeb2cdfd64b9f"}
UNPINNED_WEIGHTS = {"revision": None, "sha256": None}
DESCRIPTOR_PARAMETERS: dict[str, Record] = {
    "hog": {"block": None},
    "gist": {},
    "flow": {},
    "path": {},
    "object": {},
    "skeleton": {"mirrored": 0.5, "mend_slips": False, "trim_idling": False},
}
THUMBNAIL_METHODS = ("qccnn", "frame-cnn")
BACKBONE_METHODS = ("vgg16", "qwsa-hdlar", "fhodl-ar", "isso")
CLASS_SCORE_GAIN, CLUSTER_LOGIT_SCALE = 3.0, 2.0


def migrate_format_1(header: Record, arrays: State) -> Record:
    """Convert the JSON `header` and the `arrays` of a format-1 file to the contents of a format-2 file."""
    settings = header["settings"] | FORMAT_1_DEFAULTS
    if "weighting.rules_" in arrays:
        settings["weighting"] = "clusters"
    if settings["method"] == "qi-cnn":
        state = _migrate_qi_cnn(settings, arrays)
        features, backbone = state, settings["backbone"]
    else:
        state, backbone = _migrate_baseline(arrays), _decode_text(arrays["backbone"]) or None
        features = select_prefix("front", state)
    blocks = set(select_prefix("vectors.mean", features))
    reads_thumbnails = settings["method"] in THUMBNAIL_METHODS or "backbone" in state
    extraction_spec = _build_extraction_spec(settings, blocks, backbone, reads_thumbnails)
    is_modality_used = {"a video": extraction_spec["video"], "a skeleton": extraction_spec["skeletons"]}
    return {
        "preset": header["preset"],
        "settings": settings,
        "recipe": extraction_spec,
        "method": {"name": settings["method"], "version": 1, "code": None},
        "classes": header["classes"],
        "skeleton_layout": header["skeleton_layout"],
        "inputs": [name for name in header["inputs"] if is_modality_used[name]],
        "state": state,
    }


def _build_extraction_spec(
    settings: Record, blocks: set[str], backbone: str | None, reads_thumbnails: bool
) -> Record:
    """Infer the stages from the saved blocks.

    Format 1 always selected the main person by optical flow, and its block "heading" (the facing direction)
    needs the GIST descriptor.
    """
    reads_pixels = settings["method"] in THUMBNAIL_METHODS + BACKBONE_METHODS
    has_estimated_poses = any(block.startswith("skeleton.estimated") for block in blocks)
    used_names = (
        {block.partition(".")[0] for block in blocks}
        | {"flow"}
        | ({"gist"} if "heading" in blocks else set())
    )
    descriptors = [
        _build_stage_record(name, parameters)
        for name, parameters in DESCRIPTOR_PARAMETERS.items()
        if name in used_names
    ]
    if "deep" in used_names or (reads_pixels and not reads_thumbnails):
        descriptors.append(
            _build_stage_record(
                "deep", _build_deep_parameters(str(backbone), maps=settings["method"] == "vgg16")
            )
        )
    detector = _build_stage_record("motion", {"shake": 0.0, "zoom": 1.0})
    if (model := settings["detector"]) != "motion":
        model = "facebook/detr-resnet-50" if model == "detr" else model
        detector = _build_stage_record(
            "detr", {"model": model, "interval": 0.64, "confidence": 0.7} | UNPINNED_WEIGHTS
        )
    return {
        "perception": {name: settings[name] for name in VISION_SETTING_NAMES} | {"detector": detector},
        "descriptors": descriptors,
        "pooling": {"phases": 3, "by": "flow"},
        "pose": POSE_PARAMETERS if has_estimated_poses else None,
        "thumbnails": {"side": 64} if reads_thumbnails else None,
        "video": reads_pixels
        or has_estimated_poses
        or any(not block.startswith("skeleton") for block in blocks),
        "skeletons": "skeleton.motion" in blocks or "skeleton.geometry" in blocks,
    }


def _build_stage_record(name: str, parameters: Record) -> Record:
    return {"name": name, "version": 1, "code": None, "parameters": parameters}


def _build_deep_parameters(backbone: str, *, maps: bool) -> Record:
    maps = maps or backbone.endswith("#maps")
    fixed = {"rate": 2.5, "side": 224, "native": False}
    return {"backbone": backbone.removesuffix("#maps"), "maps": maps} | fixed | UNPINNED_WEIGHTS


def _migrate_qi_cnn(settings: Record, arrays: State) -> State:
    names = ("n_qubits", "n_layers", "ansatz", "entanglement", "encoding", "observables", "reupload")
    layer = QuantumLayer(**{name: settings[name] for name in names}, seed=0)
    old = select_prefix("classifier", arrays)
    classifier = {name: array for name, array in old.items() if name.startswith(("network.", "history."))}
    classifier |= {"mean": old["mean_"], "scale": old["scale_"]}
    classifier |= {"temperature": old["temperature_"].item(), "seed": old["seed_"].item()}
    if (weights := old["projection_"]).size:
        offset = np.zeros(weights.shape[1], weights.dtype)
        classifier |= add_prefix("scores", {"weights": weights, "offset": offset, "gain": CLASS_SCORE_GAIN})
    return {"gates": resolved(layer)} | _migrate_pipeline(arrays) | add_prefix("classifier", classifier)


def _migrate_baseline(arrays: State) -> State:
    options, front = json.loads(_decode_text(arrays["options"])), select_prefix("front", arrays)
    state = {"options": options, "temperature": arrays["temperature"].item()}
    if options.get("unfreeze"):
        state["backbone"] = _build_deep_parameters(_decode_text(arrays["backbone"]), maps=False)
    front = _migrate_pipeline(front) if "vectors.people" in front else front
    return state | add_prefix("front", front) | add_prefix("fitted", select_prefix("fitted", arrays))


def _migrate_pipeline(arrays: State) -> State:
    old, weighting = select_prefix("vectors", arrays), select_prefix("weighting", arrays)
    vectors: State = {"people": old["people"].item(), "learners": []}
    for kind in ("mean", "scale"):
        vectors |= add_prefix(
            kind, {_rename_block(name): array for name, array in select_prefix(kind, old).items()}
        )
    for source, name in (("skeleton", "skeleton"), ("pose", "skeleton.estimated")):
        if learned := select_prefix(source, old):
            vectors["learners"].append(name)
            vectors |= add_prefix(
                f"learned({name})", {k.removeprefix("skeleton_"): a for k, a in learned.items()}
            )
    return add_prefix("vectors", vectors) | _migrate_weighting(weighting)


def _migrate_weighting(old: State) -> State:
    if "axes_" in old:  # the constant amplitude was the last column
        axes = np.pad(old["axes_"], [(0, 0), (0, 1)])
        offset = np.eye(axes.shape[1], dtype=axes.dtype)[-1]
        return add_prefix("reduction", {"mean_": old["mean_"], "axes_": axes, "offset_": offset})
    if "rules_" in old:
        old["rules_"] = CLUSTER_LOGIT_SCALE * old["rules_"]
    return add_prefix("fuzzy", old | {"gains_": np.ones(len(old["mean_"]), np.float32)}) if old else {}


def _rename_block(name: str) -> str:
    return name.replace("skeleton_", "skeleton.").replace("pose_", "skeleton.estimated.")


def _decode_text(array: np.ndarray) -> str:
    return array.tobytes().decode()
