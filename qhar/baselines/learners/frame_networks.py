"""Networks that classify a single frame: a small CNN, a quantum convolution, and a linear probe.

Each learner's fields are its hyperparameters, and the base class `NetworkLearner` trains the module from
`build_network` for `steps` Adam steps. `input_width` is the size of the inputs' last axis.
"""

from typing import ClassVar, Self

import torch
from pydantic import Field
from torch import Tensor, nn

from qhar.baselines.learners.network import NetworkLearner
from qhar.circuits import QuantumLayer
from qhar.search import Choice, Range


class NormalizePixels(nn.Module):
    """Maps uint8 images (batch, height, width, 3) to floats (batch, 3, height, width) in [-1, 1]."""

    def forward(self, images: Tensor) -> Tensor:
        return images.permute(0, 3, 1, 2) / 127.5 - 1


class ToFloat32(nn.Module):
    """Casts each batch, so that the training set can stay in float16."""

    def forward(self, x: Tensor) -> Tensor:
        return x.float()


class QuantumConvolution(nn.Module):
    """A 4-qubit circuit applied to the 2 × 2 patches of each channel, with separate weights for each channel.

    Each pixel p in [0, 1] is angle-encoded as RY(πp) on one qubit. The module maps (batch, channels, 2h, 2w)
    to (batch, 8 × channels, h, w), the ⟨X⟩ and ⟨Z⟩ of each qubit.
    """

    def __init__(self, channel_count: int, layer_count: int) -> None:
        super().__init__()
        # Each takes a state of 16 amplitudes, and applies layers of RY rotations with entangling gates
        # between adjacent qubits. Its mask `informative` excludes ⟨Y⟩, which is 0 for a real state.
        self.filters = nn.ModuleList(QuantumLayer(4, layer_count, "ry", "line") for _ in range(channel_count))

    def forward(self, images: Tensor) -> Tensor:
        feature_maps = []
        for circuit, channel in zip(self.filters, images.split(1, dim=1), strict=True):
            half_angles = nn.functional.pixel_unshuffle(channel, 2).movedim(1, 0) * (torch.pi / 2)
            qubit_states = torch.stack([half_angles.cos(), half_angles.sin()], dim=1)
            state = qubit_states[0]
            for qubit_state in qubit_states[1:]:  # the Kronecker product
                state = (qubit_state[:, None] * state).flatten(0, 1)
            feature_maps.append(circuit(state.movedim(0, -1))[..., circuit.get_buffer("informative")])
        return torch.cat(feature_maps, dim=-1).movedim(-1, 1)


class FrameLearner(NetworkLearner):
    steps: int = Field(300, ge=1, le=10**7)

    def for_cross_validation(self) -> Self:
        return self.model_copy(update={"steps": -(-self.steps // 2)})


class CnnLearner(FrameLearner):
    """Two convolutions, global pooling and two dense layers. The published `stride=1` is 13 times slower."""

    filters: int = Field(64, ge=1, le=1024)
    stride: int = Field(2, ge=1, le=4)

    search_space: ClassVar = {
        "learning_rate": Range(0.001, 0.03),
        "filters": Choice((32, 64)),
        "steps": Range(200, 1000),
    }

    def build_network(self, input_width: int, class_count: int) -> nn.Module:
        return nn.Sequential(
            NormalizePixels(),
            *(nn.Conv2d(3, self.filters, 3, self.stride), nn.ReLU(inplace=True)),
            *(nn.Conv2d(self.filters, self.filters, 3, self.stride), nn.ReLU(inplace=True)),
            *(nn.BatchNorm2d(self.filters), nn.MaxPool2d(2, ceil_mode=True), nn.AdaptiveAvgPool2d(1)),
            *(nn.Flatten(), nn.Linear(self.filters, 256), nn.ReLU(), nn.BatchNorm1d(256)),
            nn.Linear(256, class_count),
        )


class QccnnLearner(FrameLearner):
    """A quantum convolution of depth `layers`, max pooling, and two dense layers."""

    layers: int = Field(2, ge=1, le=20)
    hidden: int = Field(64, ge=1, le=4096)

    search_space: ClassVar = {
        "learning_rate": Range(0.001, 0.03),
        "layers": Range(1, 4),
        "steps": Range(200, 1000),
    }

    def build_network(self, input_width: int, class_count: int) -> nn.Module:
        return nn.Sequential(
            ToFloat32(),
            *(QuantumConvolution(2, self.layers), nn.BatchNorm2d(16), nn.MaxPool2d(2), nn.Flatten()),
            *(
                nn.Linear(input_width**2, self.hidden),
                nn.BatchNorm1d(self.hidden),
                nn.ReLU(),
                nn.Dropout(0.3),
            ),
            nn.Linear(self.hidden, class_count),
        )


class LinearProbeLearner(FrameLearner):
    """Layer normalisation, dropout and one dense layer, on a frozen backbone's last feature map."""

    learning_rate: float = Field(0.001, gt=0, le=1)
    dropout: float = Field(0.5, ge=0, lt=1)
    # Read by the caller, which then also trains on a mirrored and shifted copy of each frame.
    augment: bool = True

    search_space: ClassVar = {
        "learning_rate": Range(0.0001, 0.01),
        "dropout": Range(0.0, 0.8),
        "augment": Choice((True, False)),
    }

    def build_network(self, input_width: int, class_count: int) -> nn.Module:
        norm = nn.LayerNorm(input_width, elementwise_affine=False)
        return nn.Sequential(ToFloat32(), norm, nn.Dropout(self.dropout), nn.Linear(input_width, class_count))
