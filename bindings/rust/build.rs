//! Finds or builds libgpumem, and links it so that a dependent program starts with no further setting.
//!
//! Cargo passes no run path from a library to the programs that use it. It does pass libraries, and
//! a program records each under the name that the library gives itself. So this links a stand-in
//! whose name is the real library's full path. Only the linker ever opens the stand-in.

use std::path::{Path, PathBuf};
use std::process::{exit, Command};
use std::{env, fs};

const SONAME: &str = "libgpumem.so.1";
const ADVICE: &str = "\
Either put a C++20 compiler, Meson, Ninja and the nvcc of CUDA 12.4 or newer on the PATH, and cargo builds it.
Or run `./dev install PREFIX` in a checkout of gpumem, which fetches those tools, and then set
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
        // Meson and Ninja complain on the standard output, at its end.
        let printed = [output.stdout, output.stderr].concat();
        let printed = String::from_utf8_lossy(&printed);
        let lines: Vec<_> = printed.trim().lines().collect();
        let complaint = lines[lines.len().saturating_sub(20)..].join("\n");
        return Err(format!("{program} failed: {complaint}"));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn ask_pkg_config() -> Result<PathBuf, String> {
    setting("PKG_CONFIG_PATH");
    setting("PKG_CONFIG_LIBDIR");
    setting("PKG_CONFIG_SYSROOT_DIR");
    let program = setting("PKG_CONFIG").unwrap_or_else(|| "pkg-config".to_owned());
    output_of(Command::new(program).args([
        "--print-errors",
        "--short-errors",
        "--variable=libdir",
        "gpumem",
    ]))
    .map(|folder| PathBuf::from(folder.replace("\\ ", " ")))
    .map_err(|reason| format!("GPUMEM_LIB_DIR is not set, and {reason}"))
}

fn checked(folder: PathBuf) -> Result<PathBuf, String> {
    // Cargo runs this in the crate's folder, which is not where the user typed the path.
    if folder.is_relative() {
        return Err(format!("{} is not an absolute path", folder.display()));
    }
    if !folder.join(SONAME).is_file() {
        return Err(format!("{} has no {SONAME}", folder.display()));
    }
    Ok(folder)
}

fn out_folder() -> PathBuf {
    env::var_os("OUT_DIR").expect("cargo sets OUT_DIR").into()
}

fn is_native() -> bool {
    env::var_os("HOST") == env::var_os("TARGET")
}

/// nvcc looks for its parts beside the name that it was called by, so a link must be followed,
/// unless it leads to a wrapper such as ccache.
fn find_nvcc() -> Result<PathBuf, String> {
    let found = env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .map(|folder| folder.join("nvcc"))
        .find(|file| file.is_file())
        .ok_or("the PATH has no nvcc")?;
    let real = fs::canonicalize(&found).ok();
    Ok(real.filter(|file| file.ends_with("nvcc")).unwrap_or(found))
}

/// Runs the project's own Meson build. In its build folder the library finds the simulator and the
/// tool that a rescue needs.
fn build_from_source() -> Result<PathBuf, String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    if !root.join("include/gpumem.h").is_file() {
        return Err("this copy of the crate came without gpumem's sources".to_owned());
    }
    if !is_native() {
        return Err("cargo is building for another machine".to_owned());
    }
    for part in ["meson.build", "meson.options", "include", "kernels", "src"] {
        println!("cargo:rerun-if-changed={}", root.join(part).display());
    }
    let optimization = match env::var("OPT_LEVEL").as_deref() {
        Ok("z") => "s".to_owned(),
        level => level.unwrap_or("3").to_owned(),
    };
    let build = out_folder().join("meson");
    let mut setup = Command::new("meson");
    setup
        .args(["setup", "--wrap-mode=nodownload"])
        .args([
            "-Dtests=false",
            "-Dexamples=false",
            "-Dbenchmarks=false",
            "-Dgzip=false",
        ])
        .arg(format!("-Doptimization={optimization}"))
        .arg(format!("-Dnvcc={}", find_nvcc()?.display()))
        .args([&build, &root]);
    if build.join("build.ninja").is_file() {
        setup.arg("--reconfigure");
    }
    output_of(&mut setup)?;
    let jobs = env::var("NUM_JOBS").unwrap_or_else(|_| "1".to_owned());
    output_of(
        Command::new("meson")
            .args(["compile", "--jobs", &jobs, "-C"])
            .arg(&build),
    )?;
    Ok(build.join("src"))
}

/// A build script cannot tell a build from `cargo check` or `cargo doc`, which need no library. So
/// this asks for an archive that does not exist. Only a build looks for it, and when that fails
/// Cargo shows these warnings.
fn put_off_failure(reason: &str) {
    for line in format!("cannot find libgpumem: {reason}\n{ADVICE}").lines() {
        println!("cargo:warning={line}");
    }
    println!("cargo:rustc-link-lib=static=gpumem (the warnings say what to do)");
    // A file that is never there makes the next build look again.
    println!(
        "cargo:rerun-if-changed={}",
        out_folder().join("absent").display()
    );
}

fn link_by_path(library: &Path) -> Result<(), String> {
    let out = out_folder();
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
    let installed = setting("GPUMEM_LIB_DIR").map_or_else(ask_pkg_config, |text| Ok(text.into()));
    let folder = match installed.map(checked) {
        Ok(Ok(folder)) => folder,
        // The user has named a library, so no other may take its place.
        Ok(Err(reason)) => fail(&format!("cannot find libgpumem: {reason}")),
        Err(absence) => match build_from_source() {
            Ok(folder) => folder,
            Err(reason) => {
                return put_off_failure(&format!("{absence}\nIt cannot be built, as {reason}"))
            }
        },
    };
    // A dependent's build script reads this as DEP_GPUMEM_LIB_DIR.
    println!("cargo:lib_dir={}", folder.display());

    // A path on this machine means nothing to a program built for another.
    let default = if is_native() { "path" } else { "name" };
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
