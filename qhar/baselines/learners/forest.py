"""A random forest, fitted by scikit-learn and stored as one table of nodes, which needs no pickle."""

from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import Field
from sklearn.ensemble import RandomForestClassifier

from qhar.baselines.learners.base import VOTE_SMOOTHING, Learner, RunContext
from qhar.search import Choice, Range
from qhar.state import State


class ForestLearner(Learner):
    """`trees` is scikit-learn's `n_estimators`, and `min_leaf` its `min_samples_leaf`."""

    trees: int = Field(300, ge=1, le=10_000)
    max_features: Literal["sqrt", "log2"] | Annotated[float, Field(gt=0, le=1)] = "sqrt"
    min_leaf: int = Field(1, ge=1)

    parameter_grid: ClassVar = ({"max_features": "sqrt"}, {"max_features": "log2"})
    search_space: ClassVar = {"max_features": Choice(("sqrt", "log2", 0.02)), "min_leaf": Range(1, 12)}

    def for_cross_validation(self) -> Self:
        return self.model_copy(update={"trees": -(-self.trees // 6)})

    def fit(self, X: np.ndarray, labels: np.ndarray, sample_weight: np.ndarray, context: RunContext) -> State:
        forest = RandomForestClassifier(
            self.trees,
            max_features=self.max_features,
            min_samples_leaf=self.min_leaf,
            random_state=context.seed,
        ).fit(np.asfortranarray(X), labels, sample_weight)
        trees = [estimator.tree_ for estimator in forest.estimators_]
        node_counts = [tree.node_count for tree in trees]
        roots = np.cumsum([0, *node_counts[:-1]])
        children = np.vstack([np.c_[tree.children_left, tree.children_right] for tree in trees])
        return {
            "roots": roots,
            "depth": np.array([max(tree.max_depth for tree in trees)]),
            # A leaf is its own child, so that all the trees can be traversed for the same number of steps.
            "children": np.where(
                children < 0, np.arange(len(children))[:, None], children + roots.repeat(node_counts)[:, None]
            ),
            "features": np.concatenate([tree.feature.clip(min=0) for tree in trees]),
            "thresholds": np.concatenate([tree.threshold for tree in trees]),
            "weight_fractions": np.vstack([tree.value[:, 0] for tree in trees]).astype(np.float32),
        }

    def compute_scores(self, state: State, X: np.ndarray, context: RunContext) -> np.ndarray:
        nodes = np.tile(state["roots"], (len(X), 1))
        for _ in range(min(state["depth"][0], len(state["children"]))):
            goes_right = np.take_along_axis(X, state["features"][nodes], axis=1) > state["thresholds"][nodes]
            nodes = state["children"][nodes, goes_right.astype(int)]
        return np.log(state["weight_fractions"][nodes].mean(axis=1) + VOTE_SMOOTHING)
