"""Detection of torch's function transforms: `torch.vmap`, `torch.func` and forward-mode differentiation.

Under a transform a tensor has no concrete values, so code can neither branch on it nor copy it into a buffer.
"""

import torch
from torch.autograd import forward_ad

from qhar.errors import QharError


def is_transform_active() -> bool:
    """Return whether the caller runs inside a function transform."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def check_no_transform() -> None:
    """Raise `QharError` if the caller runs inside a function transform."""
    if is_transform_active():
        raise QharError(
            'torch.vmap, torch.func and forward-mode gradients need backend="torch", shots=None and '
            'gradient="auto".'
        )
