"""The interface of a learner: an immutable set of hyperparameters that can fit and apply a classifier.

`fit` returns the fitted values instead of storing them. They are plain arrays, so they save without pickle.
"""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from qhar.errors import InputError
from qhar.search import SearchSpace
from qhar.state import State

VOTE_SMOOTHING = 0.01  # added to each class's fraction of the votes, so that its logarithm is finite
MAX_GRAM_SAMPLES = 4096  # beyond this, projecting onto the row space costs more than it saves


class RunContext(NamedTuple):
    """The random seed and the torch device of a fit."""

    seed: int = 0
    device: str = "cpu"


class Options(BaseModel):
    """A validated `settings.options`, which remembers the options that the user set."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Validate `values`, or raise `InputError`."""
        try:
            return cls(**values)
        except ValidationError as error:
            first = error.errors()[0]
            raise InputError(
                f"The option {first['loc'][0]} cannot be {first['input']!r}. {first['msg']}."
            ) from None

    def with_defaults(self, values: Mapping[str, Any]) -> Self:
        """Return a copy with `values` for the options that are not already set explicitly."""
        return self.parse({**values, **self.model_dump(exclude_unset=True)})


class Learner(Options):
    """The hyperparameters of a classifier, as pydantic fields.

    Attributes:
        parameter_grid: The combinations that inner cross-validation tries.
        search_space: The ranges that an optimiser may search.
        is_rotation_invariant: Whether an orthogonal transform of the inputs leaves the predictions unchanged.
    """

    parameter_grid: ClassVar[tuple[dict[str, Any], ...]] = ()
    search_space: ClassVar[SearchSpace] = {}
    is_rotation_invariant: ClassVar[bool] = False

    @abstractmethod
    def fit(self, X: np.ndarray, labels: np.ndarray, sample_weight: np.ndarray, context: RunContext) -> State:
        """Return the fitted state. Every class index from 0 occurs in `labels`, and the weights average 1."""

    @abstractmethod
    def compute_scores(self, state: State, X: np.ndarray, context: RunContext) -> np.ndarray:
        """Return uncalibrated logits of shape (samples, classes), from the result of `fit`."""

    def for_cross_validation(self) -> Self:
        """Return a cheaper configuration for inner cross-validation."""
        return self


def compute_row_space_basis(X: np.ndarray) -> np.ndarray | None:
    """Return an orthonormal basis (features, rank) of the rows of `X`, or None if it would save no time.

    `X @ basis` has the same inner products as `X`, in at most half as many columns.
    """
    if len(X) > min(X.shape[1] / 2, MAX_GRAM_SAMPLES):
        return None
    eigenvalues, eigenvectors = np.linalg.eigh((X @ X.T).astype(float))
    is_kept = eigenvalues > 1e-6 * eigenvalues[-1]  # the others are rounding error
    if not is_kept.any():
        return None
    return X.T @ (eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])).astype(X.dtype)


def compute_squared_norms(X: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", X, X)
