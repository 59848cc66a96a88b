"""Train a custom descriptor and classifier; a second run reloads them. Usage: own_parts.py DIRECTORY"""

import sys
from pathlib import Path

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

import qhar
from qhar.data.synthetic import make_dataset


@qhar.register
class Widths(qhar.Descriptor):
    name = "widths"

    def describe(self, person):  # (frames, 96): the mask's width in each row of the crop
        return person.masks.mean(axis=2)


@qhar.register
class NearestMean(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.means_ = np.stack([X[y == label].mean(axis=0) for label in np.unique(y)])
        return self

    def predict(self, X):
        return np.linalg.norm(X[:, None] - self.means_, axis=2).argmin(axis=1)


directory = Path(sys.argv[1])
data = make_dataset(directory, classes=["carry", "lift", "wave"], people=3, seconds=1.5, skeletons=False)
if (model_path := directory / "model.qhar").exists():
    print(qhar.load(model_path).predict(data))
else:
    model = qhar.Recognizer(descriptors=["path", Widths()], method=NearestMean())
    model.fit(data).save(model_path)
    print(qhar.ablate(data, model, variants=["no-widths"], seeds=1), qhar.compare(data, model, methods="svm"))
