use gpumem::sim::Simulator;
use gpumem::{launch, Context, ErrorKind, Kernel, Module, Result, Stream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

pub fn simulator() -> Option<Simulator> {
    Simulator::find().unwrap()
}

/// The simulator runs threads one after another.
pub fn scaled(on_gpu: u32, simulated: u32) -> u32 {
    simulator().map_or(on_gpu, |_| simulated)
}

pub fn module_path(name: &str) -> Result<PathBuf> {
    let folder = std::env::var_os("GPUMEM_TEST_KERNELS")
        .expect("GPUMEM_TEST_KERNELS must name build/tests/api");
    // The cubins are for compute capability 9, and spare the driver a slow compilation.
    let ending = match simulator() {
        Some(_) => "sim.so",
        None if gpumem::device_info(0)?.compute_capability.0 == 9 => "cubin",
        None => "ptx",
    };
    Ok(Path::new(&folder).join(format!("{name}.{ending}")))
}

pub fn load(context: &Context, name: &str) -> Result<Module> {
    Module::load_file(context, module_path(name)?)
}

#[track_caller]
pub fn kind_of<T>(result: Result<T>) -> ErrorKind {
    result.err().expect("the call should fail").kind()
}

pub struct Rig {
    pub context: Context,
    pub module: Module,
    pub stream: Stream,
    spin: Kernel,
}

impl Rig {
    pub fn new() -> Result<Self> {
        // A GPU's primary context is slow to start, so one is kept for the whole run.
        static KEPT: OnceLock<Result<Context>> = OnceLock::new();
        KEPT.get_or_init(Context::new);
        let context = Context::new()?;
        let module = load(&context, "test_kernels")?;
        Ok(Self {
            stream: Stream::new(&context)?,
            spin: module.kernel("spin")?,
            context,
            module,
        })
    }

    /// Makes the stream's next work late.
    pub fn delay(&self) -> Result<()> {
        let Self { spin, stream, .. } = self;
        unsafe { launch!(spin<<<1, 1, 0, stream>>>(50_000_000u64)) }
    }
}

/// Runs the calling test's body in a process of its own, as a fault lasts as long as its process.
pub fn in_child(name: &str, body: impl FnOnce() -> Result<()>) {
    run_alone(name, None, body)
}

/// The same on the simulator, even beside a GPU.
pub fn in_simulated_child(name: &str, body: impl FnOnce(Simulator) -> Result<()>) {
    run_alone(name, Some("sim"), || body(simulator().unwrap()))
}

fn run_alone(name: &str, driver: Option<&str>, body: impl FnOnce() -> Result<()>) {
    if std::env::var_os("GPUMEM_TEST_CHILD").is_some() {
        return body().unwrap();
    }
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", name, "--nocapture"])
        .env("GPUMEM_TEST_CHILD", "1")
        .envs(driver.map(|driver| ("GPUMEM_DRIVER", driver)))
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && printed.contains(" 1 passed"),
        "{}\n{printed}",
        output.status
    );
}
