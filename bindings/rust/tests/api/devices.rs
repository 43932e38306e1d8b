//! Devices of other kinds and numbers, which only the simulator can offer.

use crate::support::{in_simulated_child, kind_of};
use gpumem::*;

const CONCURRENT_MANAGED_ACCESS: i32 = 89;

#[test]
fn peers_need_a_path() {
    in_simulated_child("devices::peers_need_a_path", |simulator| {
        let three = sim::Options::default()
            .device_count(3)
            .device_bytes(1 << 30);
        unsafe { simulator.reset(&three) }?;
        assert_eq!((device_count()?, device_info(2)?.total_bytes), (3, 1 << 30));
        let first = Context::new()?;
        let second = Context::with_options(&ContextOptions::default().device(1))?;
        simulator.set_peer_path(0, 2, false)?;
        assert_eq!(kind_of(first.enable_peer(2)), ErrorKind::Unsupported);
        assert_eq!(kind_of(first.enable_peer(3)), ErrorKind::NoDevice);
        first.enable_peer(1)?;

        let mut buffer = DeviceBuffer::<u8>::zeroed(&first, 2)?;
        buffer.fill_async(7, &Stream::new(&second)?)?;
        assert_eq!(buffer.to_vec()?, [7, 7]);
        assert_eq!((buffer.info()?.device, second.device()?), (0, 1));
        Ok(())
    });
}

#[test]
fn managed_memory_is_not_lent_where_a_kernel_would_crash_the_cpu() {
    let name = "devices::managed_memory_is_not_lent_where_a_kernel_would_crash_the_cpu";
    in_simulated_child(name, |simulator| {
        simulator.set_attribute(0, CONCURRENT_MANAGED_ACCESS, 0)?;
        let context = Context::new()?;
        let mut managed = ManagedBuffer::from_slice(&context, &[1u8, 2])?;
        assert_eq!(kind_of(managed.host()), ErrorKind::Unsupported);
        assert_eq!(managed.to_vec()?, [1, 2]);
        assert_eq!(*PinnedBuffer::from_slice(&context, &[3u8])?.host()?, [3]);
        Ok(())
    });
}

#[test]
fn a_driver_call_is_counted_and_made_to_fail() {
    let name = "devices::a_driver_call_is_counted_and_made_to_fail";
    in_simulated_child(name, |simulator| {
        let (context, create) = (Context::new()?, Some("cuStreamCreateWithPriority"));
        let before = simulator.call_count(create)?;
        simulator.fail_call(create, 2, 1, false)?;
        let _first = Stream::new(&context)?;
        assert_eq!(Stream::new(&context).unwrap_err().driver_code(), Some(1));
        assert_eq!(simulator.call_count(create)?, before + 2);
        let succeeds_undone = simulator.fail_call(create, 1, 0, false);
        assert_eq!(kind_of(succeeds_undone), ErrorKind::InvalidArgument);
        Ok(())
    });
}
