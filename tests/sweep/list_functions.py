"""list_functions.py HEADER OUTPUT: lists the header's functions for a C++ macro to expand."""

import re
import sys
from pathlib import Path

PROTOTYPE = re.compile(r"^(?!typedef)(\w[\w ]*[ *])(gpumem_\w+)\(([^)]*)\);", re.MULTILINE)


def main() -> None:
    header, output = map(Path, sys.argv[1:])
    text = re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.DOTALL)
    lines = []
    for result, name, parameters in PROTOTYPE.findall(text):
        listed = [] if parameters == "void" else parameters.split(",")
        names = ", ".join(re.findall(r"\w+", parameter)[-1] for parameter in listed)
        lines.append(f"GPUMEM_FUNCTION({result}, {name}, ({parameters}), ({names}))\n")
    if len(lines) != len(re.findall(r"gpumem_\w+\(", text)):
        sys.exit(f"{header} has a function that this script cannot read")
    output.write_text("".join(lines))


if __name__ == "__main__":
    main()
