"""Holds the ctypes layer against the headers, by having the C compiler compare the two."""

import ctypes
import os
import re
import shlex
import subprocess

import gpumem
from gpumem import _constants, _errors, _functions, _native, _structs

HEADERS = ("gpumem.h", "gpumem_sim.h")
TEXT = "".join((gpumem.include_folder() / name).read_text() for name in HEADERS)
CODE = re.sub(r"/\*.*?\*/", "", TEXT, flags=re.S)
STRUCTS = {
    name: re.findall(r"\s*([^;]*?)(\w+)(?:\[(\d+)\])?;", body)
    for body, name in re.findall(r"typedef struct \w+ \{(.*?)\} (\w+);", CODE, re.S)
}
HANDLES = re.findall(r"typedef struct \w+ \*(\w+);", CODE)
CALLBACKS = dict(re.findall(r"typedef \w+ \(\*(\w+)\)\((.*?)\);", CODE, re.S))
TYPES = {
    "void": None,
    "void *": ctypes.c_void_p,
    "char *": ctypes.c_char_p,
    "gpumem_status_t": ctypes.c_int32,
    **dict.fromkeys([*HANDLES, *CALLBACKS], ctypes.c_void_p),
}


def ctype(spelling):
    spelling = spelling.replace("const ", "").strip()
    if spelling in TYPES:
        return TYPES[spelling]
    if spelling.endswith("*"):
        return ctypes.POINTER(ctype(spelling[:-1]))
    if spelling in STRUCTS:
        return getattr(_structs, spelling)
    return getattr(ctypes, "c_" + re.sub(r"(?<=\d)_t$", "", spelling))


def parameters(listed):
    each = [] if listed == "void" else listed.split(",")
    return tuple(ctype(re.sub(r"\w+$", "", one)) for one in each)


def test_every_function_has_the_signature_in_its_header():
    found = re.findall(r"^(\w[\w ]*[ *])(gpumem_\w+)\((.*?)\);", CODE, re.S | re.M)
    expected = {name: (ctype(result), *parameters(listed)) for result, name, listed in found}
    assert set(expected) == set(re.findall(r"\b(gpumem_\w+)\(", CODE))
    assert expected == _functions.FUNCTIONS | _functions.SIM_FUNCTIONS
    for name, listed in CALLBACKS.items():
        assert getattr(_structs, name)._argtypes_ == parameters(listed)


def test_every_constant_and_struct_is_as_the_compiler_sees_it(tmp_path):
    constants = set(re.findall(r"\bGPUMEM_\w+", CODE)) - {"GPUMEM_H", "GPUMEM_SIM_H"}
    assert constants == {name for name in vars(_constants) if name.startswith("GPUMEM_")}
    claims = [f"(unsigned long long){name} == {getattr(_constants, name)}ULL" for name in constants]
    for name, fields in STRUCTS.items():
        struct = getattr(_structs, name)
        assert list(struct._fields_) == [
            (field, ctype(kind) * int(count) if count else ctype(kind))
            for kind, field, count in fields
        ]
        claims.append(f"sizeof({name}) == {ctypes.sizeof(struct)}")
        claims += [f"offsetof({name}, {f}) == {getattr(struct, f).offset}" for _, f, _ in fields]
    lines = [f'#include "{name}"' for name in HEADERS]
    lines += [f'_Static_assert({claim}, "{claim}");' for claim in claims]
    probe = tmp_path / "probe.c"
    probe.write_text("\n".join(lines))
    compiler = shlex.split(os.environ.get("CC", "cc"))
    subprocess.run(
        [*compiler, "-std=c11", "-fsyntax-only", f"-I{gpumem.include_folder()}", probe], check=True
    )


def test_every_status_has_an_exception_of_its_own():
    names = [name for name in vars(_constants) if re.match("GPUMEM_ERROR_(?!FLAG)", name)]
    errors = [_errors.error_for(getattr(_constants, name), "") for name in names]
    assert len({type(error) for error in errors} - {gpumem.Error}) == len(names)
    for error in errors:
        is_fatal = _native.library().gpumem_status_is_fatal(error.status)
        assert isinstance(error, gpumem.FatalError) == bool(is_fatal)
    assert gpumem.__version__ == _native.library().gpumem_version_string().decode()
