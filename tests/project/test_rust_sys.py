"""The Rust crate's `sys` says what gpumem.h says. The two compilers are the judges."""

import os
import re
import unittest

from project import ROOT, ProjectTest, c_compiler, without_comments

CRATE = ROOT / "bindings" / "rust"
SYS = re.sub(r"//.*", "", (CRATE / "src" / "sys.rs").read_text())
HEADER = without_comments("gpumem.h")
C_NAMES = {"c_char": "char", "c_void": "void", "f64": "double", "usize": "size_t"}
C_NAMES |= {"i32": "int32_t", "i64": "int64_t"}
C_NAMES |= {"u8": "uint8_t", "u32": "uint32_t", "u64": "uint64_t"}


def named_types(text):
    return re.findall(r"(\w+): ([^,]+?)\s*(?:,|$)", text.strip())


def c_function(parameters, result):
    types = ", ".join(c_type(rust) for _, rust in named_types(parameters))
    return f"__typeof__({c_type(result or 'c_void')} ({types or 'void'}))"


def c_type(rust):
    if match := re.fullmatch(r"\*(mut|const) (.*)", rust):
        return f"{c_type(match[2])} {'const ' if match[1] == 'const' else ''}*"
    if match := re.fullmatch(r"\[(.*); (\d+)\]", rust):
        return f"{c_type(match[1])}[{match[2]}]"
    callback = r'Option<\s*unsafe extern "C" fn\((.*)\)(?: -> (\w+))?,?\s*>'
    if match := re.fullmatch(callback, rust, re.DOTALL):
        return c_function(match[1], match[2]) + " *"
    is_opaque = re.fullmatch(r"gpumem_\w+(?<!_t)", rust)
    return f"struct {rust}" if is_opaque else C_NAMES.get(rust, rust)


def structs(source):
    found = re.findall(r"pub struct (\w+_t) \{(.*?)\}", source, re.DOTALL)
    return {name: named_types(body) for name, body in found}


def type_checks(source):
    """Pairs of something in C and the type that Rust gives it."""
    for name, parameters, result in re.findall(
        r"pub fn (\w+)\(([^)]*)\)\s*(?:-> ([^;]+))?;", source
    ):
        yield name, c_function(parameters, result)
    for name, rust in re.findall(r"pub type (\w+) =\s*([^;]+);", source):
        yield name, c_type(rust)
    for name, fields in structs(source).items():
        for field, rust in fields:
            yield f"(({name} *)0)->{field}", c_type(rust)


def numbers(source):
    """Pairs of a C expression and a Rust one that must be equal."""
    for name in re.findall(r"pub const (\w+):", source):
        yield name, name
    for name, fields in structs(source).items():
        yield f"sizeof({name})", f"size_of::<{name}>()"
        yield f"_Alignof({name})", f"align_of::<{name}>()"
        for field, _ in fields:
            offset = f"addr_of!(value.{field}) as usize - addr_of!(value) as usize"
            yield (
                f"offsetof({name}, {field})",
                f"{{ let value: {name} = unsafe {{ zeroed() }}; {offset} }}",
            )


class RustSys(ProjectTest):
    def differences(self, source):
        pairs = list(numbers(source))
        rows = "".join(f"({rust}) as i64,\n" for _, rust in pairs)
        (self.scratch / "sys.rs").write_text(source)
        (self.scratch / "numbers.rs").write_text(
            "mod sys; use sys::*; use std::{mem::*, ptr::addr_of};\n"
            f'fn main() {{ for number in [{rows}] {{ println!("{{number}}"); }} }}'
        )
        self.output_of("rustc", "--edition=2021", "-Awarnings", "numbers.rs")
        values = self.output_of("./numbers").split()

        claims = [f"(int64_t)({c}) == {value}" for (c, _), value in zip(pairs, values, strict=True)]
        claims += [
            f"__builtin_types_compatible_p(__typeof__({thing}), {expected})"
            for thing, expected in type_checks(source)
        ]
        body = "".join(f'if (!({claim})) puts("{claim}");\n' for claim in claims)
        (self.scratch / "claims.c").write_text(
            f"#include <gpumem.h>\n#include <stdio.h>\nint main(void) {{\n{body}}}\n"
        )
        self.output_of(
            *c_compiler(), "-std=gnu11", f"-I{ROOT / 'include'}", "claims.c", "-o", "claims"
        )
        return self.output_of("./claims").splitlines()

    def test_every_name_is_there_and_no_other(self):
        in_c = set(re.findall(r"\b(?:GPUMEM_\w+|gpumem_\w+_t\b|gpumem_\w+(?=\())", HEADER))
        checked = {thing for thing, _ in [*type_checks(SYS), *numbers(SYS)] if thing.isidentifier()}
        self.assertEqual(checked | set(structs(SYS)), in_c - {"GPUMEM_H"})

    def test_every_struct_has_the_same_fields(self):
        found = re.findall(r"typedef struct \w+ \{(.*?)\} (\w+);", HEADER, re.DOTALL)
        in_c = {name: re.findall(r"(\w+)(?:\[\d+\])?;", body) for body, name in found}
        self.assertEqual({name: [*dict(fields)] for name, fields in structs(SYS).items()}, in_c)

    def test_every_signature_constant_size_and_offset_agrees(self):
        self.assertEqual(self.differences(SYS), [])

    def test_the_check_sees_each_kind_of_drift(self):
        drifted = (
            SYS.replace("GPUMEM_MEMORY_PINNED: u32 = 1", "GPUMEM_MEMORY_PINNED: u32 = 2")
            .replace("gpumem_rescue_serve(socket: i32", "gpumem_rescue_serve(socket: u32")
            .replace("[u8; 16]", "[u8; 24]")
            .replace("kind: u32, size: u64)", "kind: u32, size: u32)")
        )
        found = "\n".join(self.differences(drifted))
        for part in (
            "PINNED",
            "rescue_serve",
            "->uuid",
            "offsetof",
            "sizeof",
            "pressure_callback_t",
        ):
            self.assertIn(part, found)

    def test_the_crate_has_the_project_version(self):
        version = re.search(r'(?m)^version = "(.*)"', (CRATE / "Cargo.toml").read_text())[1]
        self.assertEqual(version, os.environ["GPUMEM_VERSION"])


if __name__ == "__main__":
    unittest.main()
