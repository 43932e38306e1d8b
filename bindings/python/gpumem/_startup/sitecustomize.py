"""What a Python runs first, since `gpumem run` puts this folder at the head of PYTHONPATH.

It then leaves the path and the name `sitecustomize` as they would have been. Any Python can run it.
"""

import os
import sys

if __name__ == "sitecustomize":
    _folder = os.path.dirname(os.path.abspath(__file__))
    _frameworks = __import__("_gpumem_frameworks") if sys.version_info >= (3, 6) else None
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _folder]
    if _frameworks is not None:
        _frameworks.watch()

    _this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
        sys.modules["sitecustomize"] = _this
