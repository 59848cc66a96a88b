"""Derivative-free optimisation, and hyperparameter search built on it.

`minimise` optimises any function within bounds, and `search_hyperparameters` applies it to named
hyperparameters. The feature selector is in `qhar.search.selector`, which is not imported here because it
needs scikit-learn.
"""

from qhar.search.objective import compute_search_objective
from qhar.search.optimisers import OPTIMISERS, SearchResult, minimise, validate_search_arguments
from qhar.search.space import Choice, Range, SearchSpace, search_hyperparameters

__all__ = [
    "OPTIMISERS",
    "Choice",
    "Range",
    "SearchResult",
    "SearchSpace",
    "compute_search_objective",
    "minimise",
    "search_hyperparameters",
    "validate_search_arguments",
]
