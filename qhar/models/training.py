"""The training loop of QI-CNN and the neural baselines: Adam on cross-entropy, with cosine annealing."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from qhar.circuits import QuantumLayer
from qhar.errors import InputError, QharError
from qhar.settings import TrainingSettings
from qhar.state import State

MIN_BATCH_NORM_MOMENTUM = 0.1

type History = dict[str, list[float]]  # the "loss" and "accuracy" of each step's batch


def train_network(
    network: nn.Module,
    inputs: Tensor,
    targets: Tensor,
    settings: TrainingSettings,
    sampling_weights: Tensor | None = None,
) -> History:
    """Train the parameters of `network` that require gradients in place, and leave it in evaluation mode.

    Args:
        network: Maps a batch of `inputs` to logits (batch, classes).
        inputs: Shape (samples, ...).
        targets: Class indices (samples,), or class probabilities (samples, classes).
        settings: All but `train_circuit` and `teacher` apply. `circuit_rate_factor` multiplies the learning
            rate of every `QuantumLayer` in `network`.
        sampling_weights: Draw batches with replacement in proportion to these. None shuffles each epoch.

    Raises:
        QharError: If the loss becomes infinite or NaN.
    """
    parameters: list[Tensor] = [parameter for parameter in network.parameters() if parameter.requires_grad]
    circuit_weights = {module.weight for module in network.modules() if isinstance(module, QuantumLayer)}
    optimizer = _Adam(
        parameters, [settings.circuit_rate_factor if p in circuit_weights else 1 for p in parameters]
    )
    history: History = {"loss": [], "accuracy": []}
    batch_norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm1d)]
    batches = _iter_batches(len(targets), settings.batch_size, sampling_weights)
    network.train()
    for step, index in zip(range(settings.steps), batches, strict=False):
        # Use a cumulative average at first, or a short run would keep the initial statistics.
        for batch_norm in batch_norms:
            batch_norm.momentum = max(1 / (step + 1), MIN_BATCH_NORM_MOMENTUM)
        logits, batch_targets = network(inputs[index]), targets[index]
        loss = nn.functional.cross_entropy(logits, batch_targets, label_smoothing=settings.label_smoothing)
        labels = batch_targets if batch_targets.ndim == 1 else batch_targets.argmax(dim=1)
        history["loss"].append(loss.item())
        history["accuracy"].append((logits.argmax(dim=1) == labels).sum().item() / len(index))
        if not math.isfinite(history["loss"][-1]):
            raise QharError(
                f"Training diverged at step {step}; lower learning_rate={settings.learning_rate}."
            )
        decay = (1 + math.cos(math.pi * step / settings.steps)) / 2 if settings.anneal else 1
        optimizer.step(torch.autograd.grad(loss, parameters), settings.learning_rate * decay)
    network.eval()
    return history


@contextmanager
def seed_torch(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch and limit it to one thread within the block. More threads only slow networks this small."""
    thread_count = torch.get_num_threads()
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(thread_count)


def get_torch_device(name: str) -> torch.device:
    """Return the torch device `name`, or raise `InputError` if this machine does not have it."""
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError) as error:
        cause = str(error).splitlines()[0]
        raise InputError(f"The device {name!r} is not available here; use cpu. {cause}") from None


def get_module_state(module: nn.Module) -> State:
    """Return the `state_dict` of `module` as NumPy arrays."""
    return {name: tensor.cpu().numpy() for name, tensor in module.state_dict().items()}


def load_module_state(module: nn.Module, state: State) -> None:
    """Load the result of `get_module_state` into `module`."""
    module.load_state_dict({name: torch.tensor(array) for name, array in state.items()})


def _iter_batches(sample_count: int, batch_size: int, weights: Tensor | None) -> Iterator[Tensor]:
    """Yield batches of sample indices indefinitely, dropping each epoch's incomplete batch."""
    batch_size = min(batch_size, sample_count)
    while True:
        epoch = (
            torch.randperm(sample_count)
            if weights is None
            else torch.multinomial(weights, sample_count, True)
        )
        yield from epoch[: sample_count - sample_count % batch_size].split(batch_size)


class _Adam:
    """The state of torch's functional Adam. `torch.optim.Adam` imports the compiler, which takes 1.2 s."""

    def __init__(self, parameters: list[Tensor], rate_factors: list[float]) -> None:
        self.parameters = parameters
        self.indices_by_factor = {
            factor: [index for index, each in enumerate(rate_factors) if each == factor]
            for factor in rate_factors
        }
        self.first_moments = [torch.zeros_like(parameter) for parameter in parameters]
        self.second_moments = [torch.zeros_like(parameter) for parameter in parameters]
        self.step_counts = [torch.zeros((), device=parameter.device) for parameter in parameters]

    @torch.no_grad()
    def step(self, gradients: Sequence[Tensor], learning_rate: float) -> None:
        contiguous = [gradient.contiguous() for gradient in gradients]
        state = self.parameters, contiguous, self.first_moments, self.second_moments, self.step_counts
        for factor, indices in self.indices_by_factor.items():
            parameters, grads, first, second, step_counts = ([each[i] for i in indices] for each in state)
            adam(
                parameters, grads, first, second, [], step_counts, fused=True, lr=factor * learning_rate,
                beta1=0.9, beta2=0.999, eps=1e-8, weight_decay=0, amsgrad=False, maximize=False,
            )  # fmt: skip
