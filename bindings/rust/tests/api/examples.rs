//! The programs that the manual quotes, which check their own results.

#[allow(dead_code)] // its `main`
#[path = "../../examples/launch.rs"]
mod launch;

#[test]
fn the_launch_example_adds() -> gpumem::Result<()> {
    launch::run(&crate::support::module_path("test_kernels")?)
}

mod quickstart {
    include!("../../examples/quickstart.rs");

    pub fn run() -> Result<(), Error> {
        main()
    }
}

#[test]
fn the_quickstart_reports_a_fault_at_any_driver_call_and_leaks_no_page() {
    let name = "examples::the_quickstart_reports_a_fault_at_any_driver_call_and_leaks_no_page";
    crate::support::in_simulated_child(name, |simulator| {
        let mut reported = 0;
        for nth in 1.. {
            unsafe { simulator.reset(&Default::default())? };
            simulator.fail_call(None, nth, 700, false)?;
            if let Err(error) = quickstart::run() {
                assert!(error.is_fatal(), "call {nth}: {error}");
                reported += 1;
            }
            // What the driver itself refuses to release is no leak.
            let was_refused = || {
                let cause = gpumem::fault(0).unwrap().map(|fault| fault.to_string());
                let releases = ["cuMemRelease", "cuMemUnmap"];
                cause.is_some_and(|cause| releases.iter().any(|call| cause.contains(call)))
            };
            let start = std::time::Instant::now();
            while simulator.counts(None)?.pages != 0 && !was_refused() {
                assert!(start.elapsed().as_secs() < 20, "call {nth} leaks");
                std::thread::yield_now();
            }
            if simulator.call_count(None)? < nth {
                break;
            }
        }
        assert!(reported > 50, "only {reported} runs met their fault");
        Ok(())
    })
}
