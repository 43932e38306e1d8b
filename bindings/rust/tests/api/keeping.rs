//! Keeping, under a real keeper. The test's first try kills itself.

use crate::support::{kind_of, Rig};
use gpumem::*;
use std::path::Path;
use std::process::Command;

fn first_try(rig: &Rig) -> Result<()> {
    assert!(State::recover(&rig.context, "state")?.is_none());
    let mut words = DeviceBuffer::from_slice(&rig.context, &[1u32, 2, 3, 4])?;
    assert!(words.slice(..1)?.keep("first")?);
    let builder = State::builder().item(&words.slice(1..)?, "words", b"rgb")?;
    let mut state = builder.keep(&rig.context, "state", 4, b"four")?;
    assert!(state.is_kept()?);
    let options = UpdateOptions::default().stream(&rig.stream);
    state.update(5, &options.all_streams(true), || {
        rig.delay()?;
        words.slice_mut(2..)?.fill_async(9, &rig.stream)?;
        Ok("five")
    })?;
    state.free()?;

    let mut torn = State::builder().keep(&rig.context, "torn", 0, b"")?;
    let failure = torn.update(1, &options, || words.slice(5..).map(|_| ""));
    assert_eq!(kind_of(failure), ErrorKind::OutOfRange);
    torn.free()?;
    std::process::abort()
}

fn second_try(context: &Context) -> Result<()> {
    let state = State::recover(context, "state")?.unwrap();
    assert_eq!((state.step()?, state.host_values()?), (5, &b"five"[..]));
    assert_eq!(state.buffer_count()?, 1);
    assert_eq!(state.buffer::<u32>(0)?.to_vec()?, [2, 9, 9]);
    assert_eq!(state.buffer::<u32>(0)?.metadata()?, b"rgb");
    assert_eq!(kind_of(state.buffer::<u64>(0)), ErrorKind::SizeMismatch);
    let first = DeviceBuffer::<u32>::recover(context, "first")?.unwrap();
    assert_eq!(first.to_vec()?, [1]);
    let torn = State::recover_timeout(context, "torn", std::time::Duration::ZERO);
    assert_eq!(kind_of(torn), ErrorKind::Torn);
    discard("torn")?;
    let names: Vec<_> = list_kept()?.into_iter().map(|kept| kept.name).collect();
    assert_eq!(names, ["first", "state"]);
    Ok(())
}

#[test]
fn state_outlives_its_process() -> Result<()> {
    if std::env::var_os("GPUMEM_TEST_CHILD").is_some() {
        return match std::env::var("GPUMEM_RESTART_COUNT").unwrap().as_str() {
            "0" => first_try(&Rig::new()?),
            _ => second_try(&Context::new()?),
        };
    }
    assert!(!DeviceBuffer::<u8>::zeroed(&Context::new()?, 1)?.keep("name")?);
    let kernels = std::env::var_os("GPUMEM_TEST_KERNELS").unwrap();
    let output = Command::new(Path::new(&kernels).join("../../src/cli/gpumem"))
        .args(["run", "--restarts", "1", "--", "sh", "-c"])
        .args(["ulimit -c 0; exec \"$@\"", "sh"])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", "keeping::state_outlives_its_process"])
        .env("GPUMEM_TEST_CHILD", "1")
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && printed.contains("restart 1") && printed.contains(" 1 passed"),
        "{printed}"
    );
    Ok(())
}
