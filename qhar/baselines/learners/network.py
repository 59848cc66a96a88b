"""The base class of learners that are torch networks, which use the same training loop as QI-CNN."""

from abc import abstractmethod

import numpy as np
import torch
from pydantic import Field
from torch import nn

from qhar.baselines.learners.base import Learner, RunContext
from qhar.models.training import (
    get_module_state,
    get_torch_device,
    load_module_state,
    seed_torch,
    train_network,
)
from qhar.settings import TrainingSettings
from qhar.state import State, add_prefix, select_prefix

INFERENCE_BATCH_SIZE = 64
REFERENCE_SAMPLE_COUNT = 4096  # with more samples than this, `steps` grows in proportion
LABEL_SMOOTHING = 0.1


class NetworkLearner(Learner):
    """Trains the module of `build_network` on batches drawn in proportion to the sample weights."""

    steps: int
    batch_size: int = Field(32, ge=2, le=65536)
    learning_rate: float = Field(0.01, gt=0, le=1)

    @abstractmethod
    def build_network(self, input_width: int, class_count: int) -> nn.Module:
        """Return an untrained network for inputs whose last axis has the size `input_width`."""

    def fit(self, X: np.ndarray, labels: np.ndarray, sample_weight: np.ndarray, context: RunContext) -> State:
        device, shape = get_torch_device(context.device), np.array([X.shape[-1], labels.max() + 1])
        settings = TrainingSettings(
            steps=self.steps * max(len(X), REFERENCE_SAMPLE_COUNT) // REFERENCE_SAMPLE_COUNT,
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            circuit_rate_factor=1,
            label_smoothing=LABEL_SMOOTHING,
        )
        inputs, targets = torch.as_tensor(X, device=device), torch.as_tensor(labels, device=device)
        with seed_torch(context.seed, device):
            network = self.build_network(*shape.tolist()).to(device)
            history = train_network(network, inputs, targets, settings, torch.tensor(sample_weight))
        return {
            "shape": shape,
            **add_prefix("network", get_module_state(network)),
            **add_prefix("history", {name: np.array(values) for name, values in history.items()}),
        }

    @torch.no_grad()
    def compute_scores(self, state: State, X: np.ndarray, context: RunContext) -> np.ndarray:
        network, batches = self.load_network(state, context), torch.as_tensor(X).split(INFERENCE_BATCH_SIZE)
        return torch.cat([network(batch.to(context.device)) for batch in batches]).cpu().numpy()

    def load_network(self, state: State, context: RunContext) -> nn.Module:
        """Rebuild the trained network from the result of `fit`, in evaluation mode."""
        with seed_torch(context.seed, get_torch_device(context.device)):
            network = self.build_network(*state["shape"].tolist())
        load_module_state(network, select_prefix("network", state))
        return network.to(context.device).eval()
