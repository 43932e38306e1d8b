//! The programs that the manual quotes, which check their own results.

#[allow(dead_code)] // its `main`
#[path = "../../examples/launch.rs"]
mod launch;

#[test]
fn the_launch_example_adds() -> gpumem::Result<()> {
    launch::run(&crate::support::module_path("test_kernels")?)
}
