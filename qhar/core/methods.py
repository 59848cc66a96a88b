"""The registry of classifiers, and the parsing of the setting `method`.

A method is a classifier: a `Method` reads the per-frame features of clips, and a `FeatureMethod` one pooled
vector for each clip. The setting `options` holds its hyperparameters. `METHODS[name]` returns a class, and
imports a built-in one on first use.
"""

import inspect
from annotationlib import Format
from functools import cache
from typing import Any

from qhar.errors import InputError
from qhar.models.method import FeatureMethod, Method
from qhar.registry import Registry
from qhar.settings import Runtime, Settings

METHODS: Registry[type] = Registry(
    "method",
    {
        "qi-cnn": "qhar.models.qicnn_method:QICNNMethod",
        "svm": "qhar.baselines.classical:SvmBaseline",
        "knn": "qhar.baselines.classical:KnnBaseline",
        "random-forest": "qhar.baselines.classical:RandomForestBaseline",
        "logistic": "qhar.baselines.classical:LogisticBaseline",
        "mlp": "qhar.baselines.classical:MlpBaseline",
        "qccnn": "qhar.baselines.framewise:QccnnBaseline",
        "frame-cnn": "qhar.baselines.framewise:FrameCnnBaseline",
        "vgg16": "qhar.baselines.framewise:Vgg16Baseline",
        "qwsa-hdlar": "qhar.baselines.hdlar:QwsaHdlarBaseline",
        "fhodl-ar": "qhar.baselines.pooled:FhodlArBaseline",
        "isso": "qhar.baselines.pooled:IssoBaseline",
    },
)


def parse_method(method: Any) -> tuple[str | type, dict[str, Any]]:
    """Convert a name, a class or an estimator instance to the settings `method` and `options`.

    Returns:
        A built-in method's name or a class, which is registered; and an instance's non-default parameters.

    Raises:
        InputError: If `method` is an unknown name, or neither a `Method` subclass nor a classifier.
    """
    if isinstance(method, str):
        if method in METHODS.built_in:
            return method, {}
        method = find_class(method)
    cls = method if isinstance(method, type) else type(method)
    if not (method is cls and issubclass(cls, Method)) and not _is_classifier(cls):
        raise InputError(
            f"method must be a name, a scikit-learn classifier or a subclass of qhar.Method; got {method!r}."
        )
    register_class(cls)
    if method is cls:
        return cls, {}
    signature = inspect.signature(cls, annotation_format=Format.FORWARDREF)
    defaults = {name: parameter.default for name, parameter in signature.parameters.items()}
    parameters = method.get_params(deep=False).items()
    return cls, {name: value for name, value in parameters if repr(value) != repr(defaults.get(name, ...))}


def get_method_class(method: str | type) -> type[Method | FeatureMethod]:
    """Return the class that implements the setting `method`, which is an adapter for an estimator."""
    cls = METHODS[method] if isinstance(method, str) else method
    if issubclass(cls, Method | FeatureMethod):
        return cls
    from qhar.baselines.estimator import EstimatorBaseline

    return EstimatorBaseline


def build_method(settings: Settings, runtime: Runtime) -> Method | FeatureMethod:
    """Construct the untrained method of `settings`, or raise `InputError` for an option that it lacks."""
    cls = get_method_class(settings.method)
    validates_options = not isinstance(settings.method, str) and is_estimator(settings.method)
    if not validates_options and (unknown := sorted(settings.options.keys() - set(cls.option_names))):
        allowed = f"its options are {', '.join(cls.option_names)}" if cls.option_names else "it takes none"
        raise InputError(
            f"The method {get_method_name(settings.method)} has no option {unknown[0]!r}; {allowed}."
        )
    return cls(settings, runtime)


def get_method_name(method: str | type) -> str:
    """Return a method's name: for a class, its own `name` attribute, or else the class name."""
    if isinstance(method, str):
        return method
    return name if isinstance(name := vars(method).get("name"), str) else method.__name__


def find_class(name: str) -> type:
    """Look up `name` among the registered classes and scikit-learn's estimators; it is never imported."""
    if name not in METHODS and name in _get_sklearn_estimators():
        return _get_sklearn_estimators()[name]
    return METHODS[name]


def register_class(cls: type) -> None:
    """Add a user's method or estimator class to `METHODS`. scikit-learn's own need no registration."""
    if not cls.__module__.startswith("sklearn."):
        METHODS.register_stage(get_method_name(cls), cls)


def is_estimator(cls: type) -> bool:
    """Return whether `cls` follows scikit-learn's estimator protocol."""
    return hasattr(cls, "fit") and hasattr(cls, "get_params")


def _is_classifier(cls: type) -> bool:
    from sklearn.base import ClusterMixin, RegressorMixin

    return (
        is_estimator(cls) and hasattr(cls, "predict") and not issubclass(cls, RegressorMixin | ClusterMixin)
    )


@cache
def _get_sklearn_estimators() -> dict[str, type]:
    from sklearn.utils import all_estimators

    return dict(all_estimators())
