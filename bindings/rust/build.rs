//! Finds libgpumem, and links it so that a dependent program starts with no further setting.
//!
//! Cargo passes no run path from a library to the programs that use it. It does pass libraries, and
//! a program records each under the name that the library gives itself. So this links a stand-in
//! whose name is the real library's full path. Only the linker ever opens the stand-in.

use std::path::{Path, PathBuf};
use std::process::{exit, Command};
use std::{env, fs};

const SONAME: &str = "libgpumem.so.1";
const ADVICE: &str = "In a checkout of gpumem, run `./dev install PREFIX`. Then set either \
                      GPUMEM_LIB_DIR=PREFIX/lib or PKG_CONFIG_PATH=PREFIX/lib/pkgconfig.";

fn setting(name: &str) -> Option<String> {
    println!("cargo:rerun-if-env-changed={name}");
    let value = env::var(name).ok()?.trim().to_owned();
    (!value.is_empty()).then_some(value)
}

fn output_of(command: &mut Command) -> Result<String, String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command
        .output()
        .map_err(|error| format!("{program} cannot be run: {error}"))?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        return Err(format!("{program} failed: {}", complaint.trim()));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn ask_pkg_config() -> Result<PathBuf, String> {
    setting("PKG_CONFIG_PATH");
    setting("PKG_CONFIG_LIBDIR");
    setting("PKG_CONFIG_SYSROOT_DIR");
    let program = setting("PKG_CONFIG").unwrap_or_else(|| "pkg-config".to_owned());
    output_of(Command::new(program).args(["--print-errors", "--variable=libdir", "gpumem"]))
        .map(|folder| PathBuf::from(folder.replace("\\ ", " ")))
        .map_err(|reason| format!("GPUMEM_LIB_DIR is not set, and {reason}"))
}

fn find_folder() -> Result<PathBuf, String> {
    let folder = setting("GPUMEM_LIB_DIR").map_or_else(ask_pkg_config, |text| Ok(text.into()))?;
    // Cargo runs this in the crate's folder, which is not where the user typed the path.
    if folder.is_relative() {
        return Err(format!("{} is not an absolute path", folder.display()));
    }
    if !folder.join(SONAME).is_file() {
        return Err(format!("{} has no {SONAME}", folder.display()));
    }
    Ok(folder)
}

fn link_by_path(library: &Path) -> Result<(), String> {
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    let functions: String = include_str!("src/sys.rs")
        .lines()
        .filter_map(|line| line.trim().strip_prefix("pub fn ")?.split_once('('))
        .map(|(name, _)| ["void ", name, "(void) {}\n"].concat())
        .collect();
    let source = out.join("stand_in.c");
    fs::write(&source, functions).map_err(|error| error.to_string())?;
    // rustc links with the same program, so this needs no further tool.
    output_of(
        Command::new(setting("RUSTC_LINKER").unwrap_or_else(|| "cc".to_owned()))
            .args(["-shared", "-fPIC", "-nostdlib"])
            .args(["-Xlinker", "-soname", "-Xlinker"])
            .args([library, &source])
            .arg("-o")
            .arg(out.join("libgpumem_stand_in.so")),
    )?;
    println!("cargo:rustc-link-search=native={}", out.display());
    println!("cargo:rustc-link-lib=dylib=gpumem_stand_in");
    Ok(())
}

fn link_by_name(folder: &Path) {
    println!("cargo:rustc-link-search=native={}", folder.display());
    println!("cargo:rustc-link-lib=dylib:+verbatim={SONAME}");
}

fn fail(message: &str) -> ! {
    eprintln!("{message}");
    exit(1)
}

fn main() {
    println!("cargo:rerun-if-changed=build.rs");
    // Documentation links nothing.
    if setting("DOCS_RS").is_some() {
        return;
    }
    let folder = find_folder()
        .unwrap_or_else(|reason| fail(&format!("cannot find libgpumem: {reason}\n{ADVICE}")));
    // A dependent's build script reads this as DEP_GPUMEM_LIB_DIR.
    println!("cargo:lib_dir={}", folder.display());

    // A path on this machine means nothing to a program built for another.
    let is_native = env::var_os("HOST") == env::var_os("TARGET");
    let default = if is_native { "path" } else { "name" };
    let choice = setting("GPUMEM_LINK").map(|word| word.to_ascii_lowercase());
    match choice.as_deref().unwrap_or(default) {
        "name" => link_by_name(&folder),
        "path" => link_by_path(&folder.join(SONAME)).unwrap_or_else(|reason| {
            fail(&format!(
                "cannot link libgpumem by its path: {reason}\n\
                 Build with GPUMEM_LINK=name, and run with LD_LIBRARY_PATH={}.",
                folder.display()
            ))
        }),
        other => fail(&format!("GPUMEM_LINK is `{other}`: use `path` or `name`")),
    }
}
