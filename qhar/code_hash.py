"""Hash a user's class or function with everything that it references, to invalidate its cached results.

The hash is computed from the objects in memory, since a file may be newer than the code that is running.
Compiled code is hashed as opaque bytes and never interpreted, so nothing here depends on a Python release's
instruction set. A function's references are the names in `co_names` that resolve in its globals.

Variables that the code itself mutates, such as counters and caches, are excluded. They are found in the
syntax tree of its source, as are imports in its body. If there is no source, as in a worker, more is
included, which can cause a cache miss but not a stale hit.
"""

import ast
import hashlib
import inspect
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from numbers import Number
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

SCRIPT_MODULES = ("__main__", "__mp_main__", "")
DYNAMIC_CLASS_MODULES = ("builtins", "abc", "types")  # the `__module__` of a class from `exec` or `type()`
MUTATING_METHODS = frozenset(
    {"add", "append", "clear", "extend", "insert", "pop", "popitem", "remove", "setdefault", "update"}
)


def hash_code(root: Any) -> str:
    """Hash `root` and the user-defined functions, base classes and constants that it references.

    A library is represented by its name and version, unless `root` itself is defined in it.
    """
    root_package = _get_package(getattr(root, "__module__", None))
    discovery = _ObjectEncoder(root_package, set())
    discovery.encode_graph(root)  # a variable can be reached before the function that mutates it
    functions = (each for each in discovery.definitions if isinstance(each, FunctionType))
    mutated_names = {name for function in functions for name in _find_mutated_names(function)}
    encoded = _ObjectEncoder(root_package, mutated_names).encode_graph(root)
    return hashlib.sha256(repr(encoded).encode()).hexdigest()[:16]


def find_sibling_modules(definition: Any) -> list[ModuleType]:
    """Return the loaded modules in the directory of `definition`'s file; none if its package is installed."""
    modules = {name: module for name, module in list(sys.modules.items()) if type(module) is ModuleType}
    files = {name: Path(file) for name, module in modules.items() if (file := vars(module).get("__file__"))}
    package = _get_package(definition.__module__)
    if definition.__module__ not in files or (package not in SCRIPT_MODULES and _is_installed(package)):
        return []
    directory = files[definition.__module__].parent
    names = (name for name, file in files.items() if file.parent == directory and file.suffix == ".py")
    return [modules[name] for name in names if name not in SCRIPT_MODULES and modules[name].__name__ == name]


class _ObjectEncoder:
    """Encodes a graph of objects as nested plain values whose `repr` is the same in every process.

    Attributes:
        mutated_names: The variables to exclude, as `name` for a global and `.name` for an attribute.
        definitions: The user-defined classes and functions reached so far.
    """

    def __init__(self, root_package: str, mutated_names: set[str]) -> None:
        self.root_package, self.mutated_names = root_package, mutated_names
        self.definitions: list[Any] = []

    def encode_graph(self, root: Any) -> list[Any]:
        encoded = [self._encode(root)]
        for each in self.definitions:  # the list grows as definitions reference others
            encoded.append(
                (each.__name__, self._encode(each.__bases__), self._encode_attributes(vars(each)))
                if isinstance(each, type)
                else self._encode_function(each)
            )
        return encoded

    def _encode_function(self, function: FunctionType) -> Any:
        code = function.__code__
        names = set(_iter_names(code))
        variables = {name: value for name, value in function.__globals__.items() if name in names}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # the cell is still empty
                variables[name] = cell.cell_contents
        for module_name, members in _find_imports(function):
            if self._is_user_module(module_name):
                with suppress(ImportError):
                    __import__(module_name, fromlist=members)
                    variables[f"import {module_name}"] = import_module(module_name)
        if not _parse_source(code):  # then any unresolved name may be an import
            packages = filter(self._is_user_module, {*map(_get_package, names - variables.keys())} - {""})
            variables |= {
                f"import {name}": files for name in packages if (files := _read_package_sources(name))
            }

        pending, visited = sorted(variables.items()), set()
        for path, module in pending:  # follow attribute access into the user's modules, as in `helpers.blur`
            if isinstance(module, ModuleType) and module not in visited:
                visited.add(module)
                if self._is_user_module(module.__name__):
                    pending += [(f"{path}.{n}", vars(module)[n]) for n in sorted(names & set(vars(module)))]
        definition = code, function.__defaults__, function.__kwdefaults__
        return self._encode(definition), self._encode_variables(dict(pending))

    def _encode_attributes(self, attributes: Mapping[str, Any], ancestors: tuple[int, ...] = ()) -> Any:
        # Python and pickle add dunder attributes of their own, such as line numbers and annotations.
        kept = {
            f".{name}": value
            for name, value in attributes.items()
            if not name.startswith("__") or (callable(value) and not name.startswith("__annotate"))
        }
        return self._encode_variables(kept, ancestors)

    def _encode_variables(self, variables: Mapping[str, Any], ancestors: tuple[int, ...] = ()) -> Any:
        """Keys are `name`, `.attribute`, or `module.name`, which can be mutated in either form."""
        encoded = []
        for path, value in sorted(variables.items()):
            module, dot, name = path.rpartition(".")
            is_mutated = dot + name in self.mutated_names or (module and name in self.mutated_names)
            if not is_mutated or isinstance(value, type | FunctionType | ModuleType):
                encoded.append((path, self._encode(value, ancestors)))
        return encoded

    def _encode(self, value: Any, ancestors: tuple[int, ...] = ()) -> Any:
        """`ancestors` holds the ids of the enclosing objects, to stop at reference cycles."""
        if id(value) in ancestors:
            return "cycle"
        encode = partial(self._encode, ancestors=(ancestors := (*ancestors, id(value))))
        match value:
            case None | Number() | str() | bytes() | range() | slice() | PurePath():
                return repr(value)
            case tuple() | list():
                return type(value).__name__, [*map(encode, value)]
            case set() | frozenset():
                return sorted(repr(encode(item)) for item in value)
            case dict():
                return "dict", [*map(encode, value.items())]
            case CodeType():
                signature = value.co_argcount, value.co_kwonlyargcount, value.co_varnames, value.co_names
                return signature, value.co_code, value.co_exceptiontable, encode(value.co_consts)
            case ModuleType():
                return "module" if self._is_user_module(value.__name__) else _get_version(value.__name__)
            case type() | FunctionType() if self._is_user_defined(value):
                if value not in self.definitions:
                    self.definitions.append(value)
                return self.definitions.index(value)
            case type() | FunctionType():
                wrapped = encode(vars(value).get("__wrapped__"))
                return _get_version(_get_module(value)), value.__qualname__, wrapped
            case MethodType():
                return encode((value.__func__, value.__self__))
            case property():
                return encode((value.fget, value.fset))
            case cached_property():
                return encode(value.func)
            case partial():
                return encode((value.func, value.args, value.keywords))
            case _ if hasattr(type(value), "__array__"):  # arrays, tensors and data frames
                array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
                data = repr(encode(array.tolist())).encode() if array.dtype.hasobject else array.tobytes()
                return array.shape, array.dtype.str, hashlib.sha256(data).hexdigest()
            case _ if hasattr(type(value), "state_dict"):  # torch modules
                return encode((type(value), repr(value), dict(value.state_dict())))
            case _ if hasattr(type(value), "get_params"):  # scikit-learn estimators
                return encode((type(value), value.get_params(deep=False)))
            case _ if self._is_user_defined(type(value)):
                return encode(type(value)), self._encode_attributes(getattr(value, "__dict__", {}), ancestors)
            case _ if callable(value) or isinstance(value, classmethod):  # ufuncs and cached functions
                return encode([type(value), *(getattr(value, n, None) for n in ("__name__", "__wrapped__"))])
        return encode(type(value))  # any other object of a library is opaque

    def _is_user_defined(self, definition: type | FunctionType) -> bool:
        module = _get_module(definition)
        if isinstance(definition, type) and vars(definition).get("__module__") in DYNAMIC_CLASS_MODULES:
            return vars(sys.modules[module]).get(definition.__name__) is not definition
        return self._is_user_module(module)

    def _is_user_module(self, module: str | None) -> bool:
        package = _get_package(module)
        if package in ("qhar", "sklearn") or package in sys.stdlib_module_names:
            return False
        return package in SCRIPT_MODULES or package == self.root_package or not _is_installed(package)


def _iter_names(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names that `code` and its nested functions use."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_names(constant)


def _parse_source(code: CodeType) -> list[ast.AST]:
    """Return every syntax node of the source of `code`, or none if the source is unavailable."""
    try:
        source = inspect.getsource(code)
        return list(ast.walk(ast.parse(f"if True:\n{source}" if source[0].isspace() else source)))
    except OSError, SyntaxError:
        return []


def _find_imports(function: FunctionType) -> Iterator[tuple[str, list[str]]]:
    """Yield the absolute name and the imported members of each module that `function`'s body imports."""
    package = function.__globals__.get("__package__")
    for node in _parse_source(function.__code__):
        if isinstance(node, ast.Import):
            yield from ((alias.name, []) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                name = resolve_name("." * node.level + (node.module or ""), package)
                yield name, [alias.name for alias in node.names]


def _read_package_sources(name: str) -> list[str]:
    """Return the text of each file of the top-level module or package `name`, without importing it."""
    spec = PathFinder.find_spec(name)
    if spec is None or spec.origin is None:
        return []
    path = Path(spec.origin)
    files = sorted(path.parent.rglob("*.py")) if spec.submodule_search_locations else [path]
    return [file.read_text("utf-8", errors="replace") for file in files]


def _find_mutated_names(function: FunctionType) -> Iterator[str]:
    """Yield the shared variables that `function` mutates, as in `Stage.calls += 1` or `cache[k] = v`."""
    local_names = {*function.__code__.co_varnames, *function.__code__.co_cellvars}
    for node in _parse_source(function.__code__):
        match node:
            case ast.Global(names=names) | ast.Nonlocal(names=names):
                yield from names
            case ast.Attribute(value=ast.Name(id=owner)) if owner in local_names - {"cls"}:
                pass  # an instance attribute, which is not shared
            case ast.Attribute(attr=name, ctx=ast.Store()):
                yield f".{name}"
            case ast.Subscript(value=container, ctx=ast.Store() | ast.Del()):
                yield from {_get_variable_name(container)} - local_names
            case ast.Call(func=ast.Attribute(value=container, attr=method)) if method in MUTATING_METHODS:
                yield from {_get_variable_name(container)} - local_names


def _get_variable_name(node: ast.expr) -> str:
    """Return `name` or `.attribute` for the variable that `node` reads or indexes."""
    if isinstance(node, ast.Subscript):
        return _get_variable_name(node.value)
    return f".{node.attr}" if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _get_module(definition: type | FunctionType) -> str:
    """Return the defining module. A decorator's wrapper copies the `__module__` of the wrapped function."""
    if isinstance(definition, type):
        return definition.__module__
    return definition.__globals__.get("__name__", "")


def _get_package(module: object) -> str:
    """Return the top-level package of `module`, which is not a string for some Cython types."""
    return module.partition(".")[0] if isinstance(module, str) else ""


def _get_version(module: str) -> tuple[str, str]:
    return module, str(getattr(sys.modules.get(_get_package(module)), "__version__", ""))


@cache
def _is_installed(package: str) -> bool:
    """Return whether `package` is in the standard library or a site-packages directory."""
    try:
        spec = find_spec(package)
    except ValueError:  # a module that was created in memory
        return False
    locations = [spec.origin or "", *(spec.submodule_search_locations or ())] if spec else []
    libraries = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    return any(
        "site-packages" in path.parts or any(map(path.is_relative_to, libraries))
        for path in map(Path, locations)
    )
