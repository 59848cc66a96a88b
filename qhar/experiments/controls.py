"""The built-in variants of an ablation: the paper's, and controls for the circuit and for leakage.

The model, QI-CNN, pools descriptors (named feature blocks, such as HoG) into a vector, weights it, encodes it
in a quantum circuit as amplitudes or rotation angles, and classifies the measurements with a dense head. The
ansatz is the circuit's trainable part: a name, or a dict that lists its "gates". Fuzzy weighting scales each
feature by its class separability; `weighting="clusters"` reduces the features to one value for each class.
The input projection, or trained map, is an optional dense layer before the circuit. Pair readout measures
pairs of qubits as well as single ones.

In `ClipFeatures`, `tracks` is set if video was read, `skeleton` holds supplied joints, `poses` holds
estimated joints, and `row` is set for a row of a precomputed feature matrix.
"""

from collections.abc import Sequence
from typing import Any

from qhar.circuits import QuantumLayer
from qhar.experiments.variants import Variant
from qhar.features import DESCRIPTORS, ClipFeatures
from qhar.recognizer import Recognizer
from qhar.settings import Settings

BUILT_IN_VARIANTS = {
    "no-quantum": "The head reads the circuit's inputs directly.",
    "classical-twin": "A dense tanh layer with as many outputs replaces the circuit, on each patch.",
    "no-entanglement": "The ansatz has no two-qubit gates; the encoded state may still be entangled.",
    "frozen-circuit": "The circuit keeps its random initial weights.",
    "no-fuzzy": "No fuzzy weighting.",
    "pca": "PCA in place of fuzzy weighting.",
    "lda": "LDA in place of fuzzy weighting.",
    "no-hog": "No HoG descriptor.",
    "no-gist": "No GIST descriptor.",
    "no-flow": "No optical flow descriptor.",
    "no-skeleton": "No skeleton descriptor.",
    "no-filter": "No bilateral filter.",
    "no-segmentation": "Descriptors cover whole crops instead of person masks.",
    "shuffled-labels": "Trained on permuted labels. Anything well above chance would reveal a leak.",
}
CIRCUIT_CONTROLS = ("no-quantum", "classical-twin", "no-entanglement", "frozen-circuit")
WEIGHTING_CONTROLS = {"no-fuzzy": "none", "pca": "pca", "lda": "lda"}
VISION_CONTROLS = {"no-filter": "denoise", "no-segmentation": "segment"}
CLUSTERS_CAVEAT = (
    "The fuzzy clusters give the circuit one amplitude for each class, so they already do most of the"
    " classifying. The circuit's controls measure only what the circuit adds to that."
)
PAIR_READOUT_CAVEAT = (
    "With pair readout, even a random circuit hands the head most of the features. To tell circuits apart,"
    " set observables=singles."
)

type ChangesOrReason = dict[str, Any] | str  # the changed settings, or why the variant does not apply


def list_built_in_variants(model: Recognizer) -> list[str]:
    """Return the names of the built-in variants, including `no-NAME` for each of the user's descriptors."""
    *names, shuffled_labels = BUILT_IN_VARIANTS
    custom = [
        f"no-{name}" for name in model.extraction_spec.descriptor_names if name not in DESCRIPTORS.built_in
    ]
    return [*names, *custom, shuffled_labels]


def build_variant(
    name: str, model: Recognizer, clips: Sequence[ClipFeatures], class_count: int
) -> Variant | str:
    """Return the built-in variant `name`, or the reason why it does not apply to `model` and `clips`."""
    settings = model.settings
    changes: ChangesOrReason
    if name == "shuffled-labels":
        changes = {"shuffle_labels": True}
    elif name in CIRCUIT_CONTROLS:
        changes = _get_circuit_changes(name, model, class_count)
    elif name in VISION_CONTROLS:
        changes = (
            {VISION_CONTROLS[name]: False}
            if any(clip.tracks for clip in clips)
            else "the clips have no video"
        )
    elif "weighting" in model.method.ignored_settings:
        changes = f"the method {settings.method} does not read QI-CNN's descriptors"
    elif name in WEIGHTING_CONTROLS:
        changes = {"weighting": WEIGHTING_CONTROLS[name]}
    else:
        changes = _remove_descriptor(name.removeprefix("no-"), model, clips)
    if isinstance(changes, str):
        return changes
    if all(settings.to_flat_dict().get(key) == value for key, value in changes.items()):
        return "the full model is already like this"
    description = BUILT_IN_VARIANTS.get(name, f"No {name.removeprefix('no-')} descriptor.")
    if name == "pca" and model.circuit and not settings.network.has_input_projection:
        description += " Features reach the circuit by PCA anyway, so this is no-fuzzy again."
    return Variant(changes, description)


def list_caveats(settings: Settings) -> list[str]:
    """Return the report's notes on how the stages before the circuit limit what the controls can show."""
    if settings.method != "qi-cnn":
        return []
    if not settings.network.has_input_projection:
        applies = {
            CLUSTERS_CAVEAT: settings.features.weighting == "clusters",
            PAIR_READOUT_CAVEAT: settings.circuit.observables == "pairs",
        }
        return [caveat for caveat in applies if applies[caveat]]
    stacking = "Wide descriptors reach the trained map as one score for each class, from a ridge regression"
    if settings.circuit.encoding == "amplitude":
        return [
            f"{stacking}, and a trained map into the amplitudes can absorb both a real circuit and feature"
            " weights. So the circuit and weighting controls are uninformative here: they change how training"
            " goes, not what the model can express. To judge the circuit, give it features."
        ]
    return [
        f"{stacking}, so the circuit is given a nearly solved problem. Its controls show whether it keeps"
        " that accuracy, not whether it could find it. The weighting controls are uninformative, since the"
        " regression can absorb feature weights."
    ]


def is_informative(name: str, settings: Settings) -> bool:
    """Return False for a control whose effect a learned input projection can absorb."""
    is_linear = name in WEIGHTING_CONTROLS or (
        name in CIRCUIT_CONTROLS and settings.circuit.encoding == "amplitude"
    )
    return not (is_linear and settings.method == "qi-cnn" and settings.network.has_input_projection)


def _get_circuit_changes(name: str, model: Recognizer, class_count: int) -> ChangesOrReason:
    if model.circuit is None:
        return "the model does not have QI-CNN's circuit"
    ansatz = model.settings.circuit.ansatz
    if name == "no-quantum":
        return {"layer": "none"}
    if name == "frozen-circuit":
        return {"train_circuit": False}
    if name == "classical-twin":
        return {
            "layer": "classical",
            "hidden": _match_parameter_count(model.settings, model.circuit, class_count),
        }
    if isinstance(ansatz, str):
        return {"entanglement": "none"}
    if not ansatz["gates"]:
        return "the circuit has no ansatz apart from its encoding"
    return {"ansatz": ansatz | {"gates": [gate for gate in ansatz["gates"] if len(gate["qubits"]) == 1]}}


def _match_parameter_count(settings: Settings, circuit: QuantumLayer, class_count: int) -> int:
    """Return the head width at which the classical twin has as many parameters as the full model.

    If that is less than half the full width, the twin keeps the full width, and so has more parameters.
    """
    # `informative` masks the circuit's outputs that are not constant.
    input_count, output_count = circuit.encoding.in_features, int(circuit.informative.sum())
    # Count only the amplitudes in use: one for each class, or the PCA components and a constant.
    is_single_state = circuit.encoding.name == "amplitude" and circuit.n_patches == 1
    if is_single_state and not settings.network.has_input_projection:
        is_clustered = settings.features.weighting == "clusters"
        input_count = class_count if is_clustered else min(input_count, settings.features.components + 1)
    full_width = settings.network.hidden
    # The patches share the classical layer's weights, as they do the circuit's.
    extra_weights = input_count * output_count // circuit.n_patches - len(circuit.weight)
    # A hidden unit of the head has `output_count` input weights, a bias and `class_count` output weights.
    width = full_width - round(extra_weights / (output_count + 1 + class_count))
    return width if 2 * width >= full_width else full_width


def _remove_descriptor(name: str, model: Recognizer, clips: Sequence[ClipFeatures]) -> ChangesOrReason:
    has_video = any(clip.tracks for clip in clips)
    has_joints = any(clip.skeleton or clip.poses is not None for clip in clips)
    spec = model.extraction_spec
    active = [d.name for d in spec.descriptors if (has_joints if d.needs == "skeleton" else has_video)]
    if name not in spec.descriptor_names:
        return f"the model does not use {name}"
    if any(clip.row is not None for clip in clips):
        return "the data is a matrix of features"
    if name not in active:
        return "the clips have no " + ("skeletons, and pose is off" if has_video else "video")
    if active == [name]:
        return "no other descriptor would be left"
    descriptors = model.settings.features.descriptors
    return {"descriptors": [d for d in descriptors if (d if isinstance(d, str) else d.name) != name]}
