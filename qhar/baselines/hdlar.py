"""QWSA-HDLAR: a backbone's features over time, classified by a CNN and a bidirectional GRU with attention.

It reimplements a published activity recognition system ("the paper") as a baseline. The backbone is a
pretrained image network, which `DeepDescriptor` runs on crops of a tracked person; thumbnails are those crops
at 64 × 64 pixels. The inherited `fit` calls `_build_training_samples` and `_search_hyperparameters`, then
stores the trained weights in `learner_state`. The setting `parts` is the number of random temporal crops of
each clip.
"""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
import torch
from pydantic import Field
from sklearn.utils.extmath import randomized_svd
from torch import Tensor, nn

from qhar.baselines.learners.base import Learner
from qhar.baselines.learners.network import LABEL_SMOOTHING, NetworkLearner
from qhar.baselines.model_selection import InnerCrossValidation
from qhar.baselines.pixels import PixelBaseline
from qhar.features import ClipFeatures, sample_frames_uniformly
from qhar.features.backbones import Backbone
from qhar.features.descriptors.deep import DeepDescriptor
from qhar.models.training import (
    get_module_state,
    get_torch_device,
    load_module_state,
    seed_torch,
    train_network,
)
from qhar.preprocessing.augmentation import add_temporal_crops
from qhar.preprocessing.training_set import balance_class_weights
from qhar.search import Range
from qhar.settings import TrainingSettings
from qhar.state import State, add_prefix, select_prefix

FRAME_COUNT = 8  # of each clip, uniformly spaced
COMPONENT_COUNT = 128  # principal components of a frame's features


class AttentiveGru(nn.Module):
    """Two temporal convolutions, then Eqs. 10 to 15 of the paper. Maps (batch, frames, width) to logits."""

    def __init__(self, input_width: int, class_count: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            *(nn.Dropout(dropout), nn.Conv1d(input_width, hidden, 3, padding=1), nn.ReLU()),
            *(nn.Conv1d(hidden, hidden, 3, padding=1), nn.ReLU(), nn.MaxPool1d(2)),
        )
        self.gru = nn.GRU(hidden, hidden, batch_first=True, bidirectional=True)
        self.attention = nn.Sequential(
            nn.Linear(2 * hidden, hidden, bias=False), nn.Tanh(), nn.Linear(hidden, 1, bias=False)
        )
        self.head = nn.Sequential(nn.Dropout(dropout), nn.Linear(2 * hidden, class_count))

    def forward(self, frames: Tensor) -> Tensor:
        states, _ = self.gru(self.convolutions(frames.mT).mT)
        return self.head((self.attention(states).softmax(dim=1) * states).sum(dim=1))


class GruLearner(NetworkLearner):
    """`trials` is the search budget. `unfreeze` backbone layers are fine-tuned for `unfrozen_steps` steps."""

    steps: int = Field(120, ge=1, le=10**7)
    hidden: int = Field(48, ge=1, le=1024)
    dropout: float = Field(0.3, ge=0, lt=1)
    trials: int = Field(10, ge=0, le=10_000)
    unfreeze: int = Field(0, ge=0, le=1000)
    unfrozen_steps: int = Field(50, ge=1, le=10**7)

    search_space: ClassVar = {
        "learning_rate": Range(0.002, 0.03),
        "hidden": Range(24, 64),
        "dropout": Range(0.0, 0.6),
    }

    def build_network(self, input_width: int, class_count: int) -> nn.Module:
        return AttentiveGru(input_width, class_count, self.hidden, self.dropout)


class FineTunedNetwork(nn.Module):
    """A copy of `backbone` whose last `layer_count` layers are trainable, followed by PCA and `head`."""

    def __init__(self, backbone: Backbone, layer_count: int, pca_state: State, head: nn.Module) -> None:
        super().__init__()
        # The backbone is not a submodule, so that its batch statistics stay frozen and only `tail` is saved.
        self.backbone = replace(backbone, network=copy.deepcopy(backbone.network).requires_grad_(False))
        layers = [m for m in self.backbone.network.modules() if isinstance(m, nn.Conv2d | nn.Linear)]
        self.tail, self.head = nn.ModuleList(layers[-layer_count:]).requires_grad_(True), head
        device = next(head.parameters()).device
        self.backbone.network.to(device)
        self.mean, self.components = (
            torch.tensor(pca_state[k], device=device) for k in ("mean", "components")
        )

    def forward(self, thumbnails: Tensor) -> Tensor:
        features = torch.stack([*map(self.backbone.extract_features, thumbnails.cpu().numpy())])
        return self.head((features - self.mean) @ self.components)


class QwsaHdlarBaseline(PixelBaseline):
    """Classifies 8 frames of the main person, each as 128 principal components of NASNet's features.

    The paper says that the Quantum Water Strider Algorithm (QWSA) tunes NASNet, but names no hyperparameter;
    here it tunes the recurrent network. Cached features cannot be fine-tuned, so with `unfreeze` the backbone
    runs on the thumbnails instead, which is much slower. Its last layers then train jointly with the
    recurrent network, after that has trained alone.
    """

    learner_class = GruLearner
    default_backbone = "timm/nasnetalarge.tf_in1k"
    max_inner_folds = 1  # every trial trains a network
    learner: GruLearner

    @property
    def reads_thumbnails(self) -> bool:
        return self.learner.unfreeze > 0

    def fit(self, clips: Sequence[ClipFeatures], labels: np.ndarray, groups: np.ndarray) -> Self:
        if not self.learner.unfreeze:
            return super().fit(clips, labels, groups)
        self.deep_descriptor = DeepDescriptor(self.backbone).pin_weights()
        super().fit(clips, labels, groups)
        network, device = self._build_fine_tuned_network(), get_torch_device(self.context.device)
        settings = TrainingSettings(
            steps=self.learner.unfrozen_steps,
            batch_size=4,
            learning_rate=1e-4,
            label_smoothing=LABEL_SMOOTHING,
        )
        inputs, targets = (
            torch.as_tensor(self._stack_sequences(clips)),
            torch.as_tensor(labels, device=device),
        )
        weights = torch.tensor(balance_class_weights(labels, np.ones(len(labels))))
        with seed_torch(self.context.seed, device):
            train_network(network, inputs, targets, settings, weights)
        self.learner_state |= add_prefix("network", get_module_state(network.head))
        self.learner_state |= add_prefix("tail", get_module_state(network.tail))
        return self

    def get_state(self) -> State:
        return super().get_state() | (
            {"backbone": self.deep_descriptor.parameters} if self.learner.unfreeze else {}
        )

    def load_state(self, state: State) -> None:
        super().load_state(state)
        if self.learner.unfreeze:
            self.deep_descriptor = DeepDescriptor(**state["backbone"]).pin_weights()

    def _build_training_samples(
        self, clips: Sequence[ClipFeatures], labels: np.ndarray, groups: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        crops_per_clip = 0 if self.learner.unfreeze else self.settings.features.parts
        rng = np.random.default_rng(self.context.seed)
        samples, clip_index, sample_weight = add_temporal_crops(clips, crops_per_clip, rng)
        sequences = self._stack_sequences(samples)
        if self.learner.unfreeze:
            sequences = np.stack([*map(self.deep_descriptor.network, sequences)])
        sequences = sequences.astype(np.float32)
        frames = sequences[: len(clips)].reshape(-1, sequences.shape[-1])
        mean = frames.mean(axis=0)
        _, singular_values, components = randomized_svd(
            frames - mean, min(COMPONENT_COUNT, *frames.shape), random_state=self.context.seed
        )
        scale = np.sqrt(np.square(singular_values).mean() / len(frames)) + 1e-12
        self.preprocessing_state = {"mean": mean, "components": (components.T / scale).astype(np.float32)}
        return self._apply_pca(sequences), clip_index, sample_weight

    def _search_hyperparameters(self, learner: Learner, validation: InnerCrossValidation) -> Learner:
        return validation.search_with_optimizer(learner, "qwsa", self.learner.trials)

    @torch.no_grad()
    def _compute_scores(self, clips: Sequence[ClipFeatures], /) -> np.ndarray:
        sequences = self._stack_sequences(clips)
        if not self.learner.unfreeze:
            return self.learner.compute_scores(self.learner_state, self._apply_pca(sequences), self.context)
        network = self._build_fine_tuned_network().eval()
        load_module_state(network.tail, select_prefix("tail", self.learner_state))
        return network(torch.as_tensor(sequences)).cpu().numpy()

    def _stack_sequences(self, clips: Sequence[ClipFeatures]) -> np.ndarray:
        """Return the main person's frames, of shape (clips, FRAME_COUNT, ...)."""
        sequences = (self._get_person_sequences(clip, max_people=1)[0] for clip in clips)
        return np.stack([sample_frames_uniformly(sequence, FRAME_COUNT) for sequence in sequences])

    def _apply_pca(self, sequences: np.ndarray) -> np.ndarray:
        state = self.preprocessing_state
        return np.tensordot(sequences - state["mean"], state["components"], axes=1)

    def _build_fine_tuned_network(self) -> FineTunedNetwork:
        head = self.learner.load_network(self.learner_state, self.context)
        return FineTunedNetwork(
            self.deep_descriptor.network, self.learner.unfreeze, self.preprocessing_state, head
        )
