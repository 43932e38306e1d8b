"""Describes a library's C interface with libabigail, and compares it with a release's.

abidw reads debug information, which the shipped libraries lack and which would drag in their
internals. So it reads a stand-in: empty C functions with the header's prototypes, under the real
library's soname, symbols and version nodes. The compiler holds the real definitions to the same
prototypes.
"""

import os
import re
import shlex
import subprocess
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

PROTOTYPE = re.compile(r"^(?!typedef)(\w[\w *]*?\b(gpumem_\w+)\([^;]*\));", re.MULTILINE)
CONSTANT = re.compile(r"\b(GPUMEM_\w+) =|#define (GPUMEM_\w+) ")
CHANGING_CONSTANTS = {"GPUMEM_VERSION_MINOR", "GPUMEM_VERSION_PATCH"}
MACHINE_INDEPENDENT = [
    "--no-architecture",
    "--no-comp-dir-path",
    "--no-corpus-path",
    "--no-elf-needed",
    "--no-show-locs",
    "--short-locs",
]


@dataclass(frozen=True)
class Interface:
    header: str  # the text, without comments
    soname: str
    nodes: dict[str, str]  # each exported function's version node


def output_of(*command: str | Path, folder: Path | None = None) -> str:
    environment = os.environ | {"LC_ALL": "C"}
    return subprocess.check_output(command, cwd=folder, env=environment, text=True)


def compile_c(source: str, folder: Path, *flags: str) -> Path:
    (folder / "interface.c").write_text(source)
    compiler = shlex.split(os.environ.get("CC", "cc"))
    output_of(*compiler, "-std=c99", "-w", *flags, "interface.c", "-o", "output", folder=folder)
    return folder / "output"


def read_header(path: Path) -> str:
    return re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.DOTALL)


def read_interface(header: Path, library: Path) -> Interface:
    symbols = output_of("readelf", "--dyn-syms", "--wide", library)
    sonames = re.findall(r"\(SONAME\).*\[(.*)\]", output_of("readelf", "--dynamic", library))
    nodes = dict(re.findall(r" (gpumem_\w+)@@(\S+)", symbols))
    return Interface(read_header(header), sonames[0], nodes)


def describe(interface: Interface) -> str:
    """The interface in abidw's XML."""
    definitions = [
        f"{prototype} {{}}\n"
        for prototype, name in PROTOTYPE.findall(interface.header)
        if name in interface.nodes
    ]
    names_by_node = defaultdict(list)
    for name, node in interface.nodes.items():
        names_by_node[node].append(f"{name};")
    script = "".join(f"{node} {{ {' '.join(names)} }};\n" for node, names in names_by_node.items())

    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "nodes.map").write_text(script)
        flags = ["-g", "-shared", "-fPIC", "-nostdlib", "-Wl,--version-script=nodes.map"]
        flags += [f"-Wl,-soname,{interface.soname}"]
        stand_in = compile_c(interface.header + "".join(definitions), Path(scratch), *flags)
        description = output_of("abidw", *MACHINE_INDEPENDENT, "--no-parameter-names", stand_in)
    # Newer versions of abidw add these, and they would be wrong after cut_new_fields.
    description = re.sub(r" hash='[^']*'", "", description)
    return re.sub(
        r"(<(?:typedef-decl|qualified-type-def) .*?) size-in-bits='\d+'", r"\1", description
    )


def growable_structs(description: ElementTree.Element) -> dict[str, ElementTree.Element]:
    return {
        struct.attrib["name"]: struct
        for struct in description.iter("class-decl")
        if struct.find("data-member[1]/var-decl[@name='struct_size']") is not None
    }


def bits(struct: ElementTree.Element) -> int:
    return int(struct.attrib["size-in-bits"])


def cut_new_fields(old: ElementTree.Element, new: ElementTree.Element) -> None:
    """abidiff's own suppression of appended fields can hide other changes to the same struct."""
    before = growable_structs(old)
    for name, struct in growable_structs(new).items():
        if name in before and bits(struct) > bits(before[name]):
            for field in struct.findall("data-member"):
                if int(field.attrib["layout-offset-in-bits"]) >= bits(before[name]):
                    struct.remove(field)
            struct.set("size-in-bits", str(bits(before[name])))


def symbol_nodes(description: ElementTree.Element) -> dict[str, str]:
    symbols = description.iter("elf-symbol")
    return {symbol.attrib["name"]: symbol.get("version", "") for symbol in symbols}


def find_breaks(baseline: str, description: str) -> list[str]:
    """What a program that was built for the baseline could notice, apart from constants."""
    old, new = ElementTree.fromstring(baseline), ElementTree.fromstring(description)
    # The library refuses a `struct_size` that could end inside an 8-byte field.
    breaks = [
        f"the size of {name} is not a multiple of 8 bytes"
        for name, struct in growable_structs(new).items()
        if bits(struct) % 64 != 0
    ]
    released = symbol_nodes(old)
    breaks += [
        f"{name} is new, so it needs a newer version node than {node}"
        for name, node in symbol_nodes(new).items()
        if name not in released and node in released.values()
    ]

    cut_new_fields(old, new)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "old").write_text(baseline)
        Path(scratch, "new").write_bytes(ElementTree.tostring(new))
        # "Harmless" changes, such as a field's new name, still break a program's source.
        command = ["abidiff", "--no-default-suppression", "--no-added-syms", "--harmless"]
        result = subprocess.run(
            [*command, "old", "new"], cwd=scratch, capture_output=True, text=True
        )
    return breaks + ([result.stdout + result.stderr] if result.returncode != 0 else [])


def constants_of(header: str) -> dict[str, str]:
    """The values as the compiler sees them. abidiff sees neither macros nor anonymous enums."""
    names = [enumerator or macro for enumerator, macro in CONSTANT.findall(header)]
    lines = [f'printf("{name} %lld\\n", (long long)({name}));\n' for name in names]
    source = f"{header}\n#include <stdio.h>\nint main(void) {{\n{''.join(lines)}}}\n"
    with tempfile.TemporaryDirectory() as scratch:
        output = output_of(compile_c(source, Path(scratch)))
    return dict(re.findall(r"(\w+) (\S+)", output))


def find_changed_constants(old_header: str, new_header: str) -> list[str]:
    new = constants_of(new_header)
    return [
        f"{name} was {value}, and is {new.get(name, 'gone')}"
        for name, value in constants_of(old_header).items()
        if new.get(name) != value and name not in CHANGING_CONSTANTS
    ]
