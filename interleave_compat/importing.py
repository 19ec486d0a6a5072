"""Make `import fairseq` succeed on current Python and torch."""

from __future__ import annotations

import dataclasses
import importlib
import pkgutil
import sys
import typing
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any

from interleave_compat.processes import fork_by_default


def find_patched_spec(name: str, path: object, finders: Iterable[Any]) -> ModuleSpec | None:
    """Return the spec that `finders` give for `name`, with a loader that applies the patches."""
    spec = next(filter(None, (finder.find_spec(name, path) for finder in finders)), None)
    if spec is None or spec.origin is None:
        return spec
    execute = spec.loader.exec_module

    def exec_module(module: ModuleType) -> None:
        with _PATCHES[name](module):
            execute(module)

    spec.loader.exec_module = exec_module
    return spec


@contextmanager
def _patch_fairseq(_: ModuleType) -> Iterator[None]:
    fork_by_default()
    with _patch_stdlib(), _inject_jit_script():
        yield
    from interleave_compat import patches

    patches.apply_patches()


@contextmanager
def _patch_argument_types(module: Any) -> Iterator[None]:
    """fairseq recognises `Optional[int]` by its `repr`, which is `int | None` since Python 3.14."""
    yield
    interpret = module.interpret_dc_type

    def interpret_dc_type(field_type: Any) -> Any:
        is_optional = typing.get_origin(field_type) is typing.Union and field_type.__args__[
            -1
        ] is type(None)
        return field_type.__args__[0] if is_optional else interpret(field_type)

    module.interpret_dc_type = interpret_dc_type


@contextmanager
def _import_hydra(_: ModuleType) -> Iterator[None]:
    """`fairseq-hydra-train` imports hydra before fairseq."""
    with _patch_stdlib():
        import hydra  # noqa: F401
    yield


_PATCHES = {
    "fairseq": _patch_fairseq,
    "fairseq.dataclass.utils": _patch_argument_types,
    "fairseq_cli": _import_hydra,
}


@contextmanager
def _patch_stdlib() -> Iterator[None]:
    """Restore what fairseq and hydra 1.0 need of Python 3.10, for the duration of their import."""
    if sys.version_info < (3, 11):
        yield
        return
    with _make_configs_hashable(), _inject_typing_io(), _inject_missing_type():
        yield
        # fairseq's commands import these only later.
        import hydra.experimental
        from hydra.core import plugins

    if sys.version_info >= (3, 12) and hydra.__version__.startswith("1.0."):
        plugins.pkgutil = SimpleNamespace(walk_packages=_walk_packages)  # type: ignore[assignment]


def _walk_packages(*args: Any, **kwargs: Any) -> Iterator[tuple[Any, str, bool]]:
    """hydra loads its plugins through `find_module`, which Python 3.12 removed."""
    loader = SimpleNamespace(load_module=importlib.import_module)
    finder = SimpleNamespace(find_module=lambda _: loader)
    for _, name, is_package in pkgutil.walk_packages(*args, **kwargs):
        yield finder, name, is_package


def _inject_jit_script() -> AbstractContextManager[None]:
    """fairseq compiles five helpers with TorchScript, which torch 2.16 lacks. They run eagerly."""
    import torch

    return _inject_temporarily(vars(torch.jit), "script", lambda function: function)


def _inject_typing_io() -> AbstractContextManager[None]:
    """hydra's parser imports `typing.io`, which Python 3.13 removed."""
    return _inject_temporarily(sys.modules, "typing.io", typing)


def _inject_missing_type() -> AbstractContextManager[None]:
    """fairseq imports the private type of `MISSING`, which Python 3.15 removed."""
    return _inject_temporarily(vars(dataclasses), "_MISSING_TYPE", type(dataclasses.MISSING))


@contextmanager
def _inject_temporarily(namespace: dict[str, Any], name: str, value: Any) -> Iterator[None]:
    """Define `name` if it is absent, and delete it on exit so that no other library sees it."""
    if name in namespace:
        yield
        return
    namespace[name] = value
    try:
        yield
    finally:
        del namespace[name]


@contextmanager
def _make_configs_hashable() -> Iterator[None]:
    """Python 3.11 rejects unhashable dataclass defaults, which fairseq and hydra 1.0 use."""
    process_class = dataclasses._process_class  # type: ignore[attr-defined]

    def process_and_make_hashable(cls: type, *args: Any, **kwargs: Any) -> type:
        cls = process_class(cls, *args, **kwargs)
        if cls.__hash__ is None and cls.__module__.partition(".")[0] in ("fairseq", "hydra"):
            cls.__hash__ = object.__hash__
        return cls

    dataclasses._process_class = process_and_make_hashable  # type: ignore[attr-defined]
    try:
        yield
    finally:
        dataclasses._process_class = process_class  # type: ignore[attr-defined]
