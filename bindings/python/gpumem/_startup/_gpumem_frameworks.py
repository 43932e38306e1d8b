"""Puts PyTorch and CuPy on the pool when they are imported.

Every Python below `gpumem run` loads this file. Some are too old for gpumem, and most never import
a framework. So it keeps to Python 3.6, and imports nothing that start-up has not loaded already.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

_PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_FRAMEWORKS = {"torch": "PyTorch", "cupy": "CuPy"}


class _Finder:
    """Finds a framework as the other finders would, and wraps its loader."""

    def __init__(self) -> None:
        self._is_searching = False  # Another finder may delegate in the same way.

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in _FRAMEWORKS or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = _find_spec(name, path, target)
        finally:
            self._is_searching = False
        if spec is not None and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec.loader)
        return spec


class _Loader:
    def __init__(self, loader: "Any") -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> "Any":
        return getattr(object.__getattribute__(self, "_loader"), name)

    def exec_module(self, module: "Any") -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        name = module.__spec__.name
        self._loader.exec_module(module)
        _install(name)


def _find_spec(name: str, path: "Any", target: "Any") -> "Any":
    for finder in list(sys.meta_path):
        spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
        if spec is not None:
            return spec
    return None


def _install(name: str) -> None:
    try:
        if _is_built_for_cuda(name) and not _is_being_installed(name):
            _import_gpumem()
            __import__("gpumem." + name, fromlist=["install"]).install()
    except Exception as error:
        if sys.stderr is not None:
            problem = f"{type(error).__name__}: {error}"
            sys.stderr.write(f"gpumem: {_FRAMEWORKS[name]} keeps its own allocator: {problem}\n")


def _is_built_for_cuda(name: str) -> bool:
    module: Any = sys.modules.get(name)
    try:
        return bool(module.version.cuda if name == "torch" else not module.cuda.runtime.is_hip)
    except AttributeError:  # a module of the program's own that has the name
        return False


def _is_being_installed(name: str) -> bool:
    """Whether the program's own call of `install` is what imports the framework."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        place = frame.f_globals.get("__name__"), frame.f_code.co_name
        if place == ("gpumem." + name, "install"):
            return True
        frame = frame.f_back
    return False


def _import_gpumem() -> None:
    """Takes this Python's own package if it has one, or else the one that this file is in."""
    import importlib.util

    if sys.version_info < (3, 10):  # noqa: UP036
        raise ImportError(f"gpumem needs Python 3.10 or later, which {sys.executable} is not")
    if "gpumem" in sys.modules:
        return
    spec = importlib.util.find_spec("gpumem")
    if spec is not None and spec.has_location:  # not just any folder of that name
        return
    start = os.path.join(_PACKAGE, "__init__.py")
    own: Any = importlib.util.spec_from_file_location("gpumem", start)
    module = sys.modules["gpumem"] = importlib.util.module_from_spec(own)
    try:
        own.loader.exec_module(module)
    except BaseException:
        del sys.modules["gpumem"]
        raise


def watch() -> None:
    sys.meta_path.insert(0, _Finder())
    for name in _FRAMEWORKS:
        if name in sys.modules:  # by a .pth file
            _install(name)
