"""Migrations of a model file's decoded contents from each format to the next. Format 1 is in `format_1`.

A state is a flat dictionary of fitted values, in which dotted key prefixes give the nesting. In formats 2 and
3, "state" belongs to the method (the classifier), "recipe" is the feature extraction configuration, "front"
is a baseline's preprocessing, and "gates" is the quantum circuit of the method "qi-cnn". Format 3 added
"gate", the state of the open-set detector, and "withhold", its false rejection rate. A stage is a person
detector or a descriptor (feature extractor), and its "code" is a hash of its code.
"""

import re
from typing import Any

from qhar.state import State, select_prefix

type Record = dict[str, Any]
type KeyPatterns = dict[str, str]  # regular expressions and their replacements, applied in order

SKELETON_KEYS = {
    r"body\.corners$": "body.bone_pairs",
    r"body\.pairs$": "body.joint_pairs",
    r"body\.opposite$": "body.mirror_indices",
}
PIPELINE_KEYS = SKELETON_KEYS | {
    r"^vectors\.people$": "vectors.person_count",
    r"^vectors\.learners$": "vectors.skeleton_descriptors",
    r"^vectors\.learned\(": "vectors.descriptor(",
    r"^vectors\.": "vectorizer.",
    r"^fuzzy\.": "fuzzy_weights.",
    r"^reduction\.axes_$": "projection.components",
    r"^reduction\.(\w+)_$": r"projection.\1",
}
DETECTOR_KEYS = SKELETON_KEYS | {
    r"^rates$": "failure_rates",
    r"^build\.limits$": "skeleton_thresholds",
    r"^build\.body\.": "reference_skeleton.",
    r"^familiarity\.examples$": "scorer.reference_embeddings",
    r"^familiarity\.names$": "scorer.clip_names",
    r"^familiarity\.coefficients$": "scorer.coefficients",
    r"^familiarity\.usual$": "scorer.class_score_offsets",
    r"^familiarity\.far$": "scorer.similarity_threshold",
    r"^familiarity\.held_out$": "scorer.out_of_fold_scores",
    r"^familiarity\.recall$": "scorer.out_of_fold_recall",
}
QI_CNN_KEYS = {r"^mean$": "input_mean", r"^scores\.": "class_scores."}
BASELINE_KEYS = {
    r"^front\.kept$": "front.selected_indices",
    r"^front\.axes$": "front.components",
    r"^front\.": "preprocessing.",
    r"^fitted\.rows$": "fitted.reference_inputs",
    r"^fitted\.dual$": "fitted.dual_coefficients",
    r"^fitted\.level$": "fitted.kernel_scale",
    r"^fitted\.weights$": "fitted.sample_weight",
    r"^fitted\.shares$": "fitted.weight_fractions",
    r"^fitted\.halves$": "fitted.feature_masks",
    r"^fitted\.": "learner.",
}
FEATURE_BASELINES = ("svm", "knn", "random-forest", "logistic", "mlp")
PIXEL_BASELINES = ("qccnn", "frame-cnn", "vgg16", "qwsa-hdlar", "fhodl-ar", "isso")


def migrate_format_2(contents: Record) -> Record:
    """Add the settings of format 3. The model has no open-set detector, so it rejects nothing."""
    settings = contents["settings"] | {"mitigation": "readout", "withhold": 0.0}
    return contents | {"settings": settings, "gate": None}


def migrate_format_3(contents: Record) -> Record:
    """Rename keys, and move the feature pipeline out of the state of the method or the detector."""
    settings = contents["settings"] | {"block_qubits": 4, "n_patches": None, "circuit_rate_factor": 1.0}
    state, spec = contents["state"], dict(contents["recipe"])
    detector, name = contents["gate"] or {}, contents["method"]["name"]
    pipeline = select_prefix("features", detector)
    if name == "qi-cnn":
        pipeline = _drop_prefixes(state, "gates", "classifier.")
        classifier = _drop_prefixes(select_prefix("classifier", state), "scale")  # which was always 1
        state = _rename_keys(classifier, QI_CNN_KEYS) | {"circuit": state["gates"]}
        # The saved shots may have been set after training, so only those of the preset `paper` are trusted.
        has_training_shots = (contents["preset"], settings["shots"]) == ("paper", 1024)
        state["calibrated_variance"] = 1 / 1024 if has_training_shots else 0.0
        if "class_scores.weights" in state:  # format 4 refuses distillation (`teacher`) with stacking
            settings = settings | {"teacher": 0.0}
    elif name in FEATURE_BASELINES or "fitted.estimator" in state:
        pipeline = select_prefix("front", state)
        state = _rename_keys(_drop_prefixes(state, "front."), BASELINE_KEYS)
    elif name in PIXEL_BASELINES:
        state = _rename_keys(state, BASELINE_KEYS) | {"pooling": spec["pooling"]}

    # Code hashes up to format 3 cannot be recomputed, so only a stage's version is checked.
    vision = spec.pop("perception")
    spec["vision"] = vision | {"detector": vision["detector"] | {"code": None}}
    spec["descriptors"] = [descriptor | {"code": None} for descriptor in spec["descriptors"]]
    return {
        "preset": contents["preset"],
        "settings": settings,
        "extraction_spec": spec,
        "method": contents["method"] | {"code": None},
        "classes": contents["classes"],
        "skeleton_layout": contents["skeleton_layout"],
        "modalities": [modality.removeprefix("a ") for modality in contents["inputs"]],
        "method_state": state,
        "pipeline_state": _rename_keys(pipeline, PIPELINE_KEYS),
        "detector_state": _rename_keys(_drop_prefixes(detector, "features."), DETECTOR_KEYS),
    }


MIGRATIONS = {2: migrate_format_2, 3: migrate_format_3}


def _drop_prefixes(state: State, *prefixes: str) -> State:
    return {key: value for key, value in state.items() if not key.startswith(prefixes)}


def _rename_keys(state: State, patterns: KeyPatterns) -> State:
    for pattern, replacement in patterns.items():
        state = {re.sub(pattern, replacement, key): value for key, value in state.items()}
    return state
