"""Wraps the few functions of CuPy that gpumem must hear of, and for which it has no hook."""

import functools
from collections.abc import Callable
from typing import Any

import cupy
import cupy_backends.cuda.api.runtime


def wrap(owner: object, name: str, around: Callable[..., Any]) -> None:
    """From now on a call goes to `around`, with the original function as its first argument."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*arguments: Any, **options: Any) -> Any:
        return around(original, *arguments, **options)

    setattr(owner, name, wrapper)


def wrap_in_runtime(name: str, around: Callable[..., Any]) -> None:
    """This reaches only callers in Python: CuPy's compiled code calls the original directly."""
    wrap(cupy_backends.cuda.api.runtime, name, around)
    setattr(cupy.cuda.runtime, name, getattr(cupy_backends.cuda.api.runtime, name))
