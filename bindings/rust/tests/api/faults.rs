//! Faults and waits, each in a process of its own.

use crate::support::{in_child, in_simulated_child, kind_of, Rig};
use gpumem::*;
use std::sync::{mpsc::channel, Mutex};
use std::time::Duration;

/// A quick kernel's fault can be seen by the launch itself.
fn fault_of(launched: Result<()>, stream: &Stream) -> Error {
    launched.and_then(|()| stream.wait()).unwrap_err()
}

#[test]
fn each_free_returns_the_fault() {
    in_child("faults::each_free_returns_the_fault", || {
        let Rig {
            context,
            module,
            stream,
            ..
        } = Rig::new()?;
        let (sender, receiver) = channel();
        let sender = Mutex::new(sender);
        set_fault_callback(move |device, error| {
            sender.lock().unwrap().send((device, error.kind())).unwrap()
        })?;
        let device = DeviceBuffer::from_slice(&context, &[1u32, 2, 3])?;
        let mut pinned = PinnedBuffer::<u8>::zeroed(&context, 100)?;
        let managed = ManagedBuffer::<u8>::zeroed(&context, 100)?;
        let launched =
            unsafe { launch!(module.write_to_address<<<1, 1, 0, stream>>>(DevicePointer(8))) };
        let error = fault_of(launched, &stream);
        assert!(
            error.is_fatal() && error.driver_code() == Some(700),
            "{error}"
        );
        assert_eq!(receiver.recv().unwrap(), (0, ErrorKind::DeviceFault));
        assert_eq!(kind_of(pinned.host()), ErrorKind::DeviceFault);

        for result in [
            device.free(),
            pinned.free(),
            managed.free(),
            module.free(),
            stream.free(),
            context.trim(0),
        ] {
            assert_eq!(kind_of(result), ErrorKind::DeviceFault);
        }
        assert_eq!(context.stats(MemoryKind::Device)?.reserved_bytes, 0);
        assert_eq!(kind_of(context.free()), ErrorKind::DeviceFault);
        assert_eq!(
            fault(0)?.map(|error| error.kind()),
            Some(ErrorKind::DeviceFault)
        );
        assert_eq!(take_deferred_error()?, None);
        Ok(())
    });
}

#[test]
fn a_panic_survives_the_drops_after_a_device_assertion() {
    in_child(
        "faults::a_panic_survives_the_drops_after_a_device_assertion",
        || {
            let payload = std::panic::catch_unwind(|| -> Result<()> {
                let Rig {
                    context,
                    module,
                    stream,
                    ..
                } = Rig::new()?;
                let _everything = (
                    DeviceBuffer::<u8>::zeroed(&context, 100)?,
                    PinnedBuffer::<u8>::zeroed(&context, 100)?,
                    ManagedBuffer::<u8>::zeroed(&context, 100)?,
                    Event::new(&context)?,
                    Heap::new(&context, 1 << 20)?,
                );
                let launched = unsafe { launch!(module.assert_is_zero<<<1, 1, 0, stream>>>(1u32)) };
                std::panic::panic_any(fault_of(launched, &stream))
            })
            .unwrap_err();
            assert_eq!(
                payload.downcast_ref::<Error>().unwrap().driver_code(),
                Some(710)
            );
            Ok(())
        },
    );
}

#[test]
fn data_is_rescued_after_a_fault() {
    in_child("faults::data_is_rescued_after_a_fault", || {
        let Rig {
            context,
            module,
            stream,
            ..
        } = Rig::new()?;
        let buffer = DeviceBuffer::from_slice(&context, &[1u8, 2, 3])?;
        let launched =
            unsafe { launch!(module.write_to_address<<<1, 1, 0, stream>>>(DevicePointer(8))) };
        assert_eq!(fault_of(launched, &stream).kind(), ErrorKind::DeviceFault);
        assert_eq!(
            buffer.slice(1..)?.rescue()?,
            (vec![2, 3], RescueState::Clean)
        );

        let path = std::env::temp_dir().join(format!("gpumem-rescued-{}", std::process::id()));
        assert_eq!(buffer.rescue_to_file(&path)?, RescueState::Clean);
        let mut host = [0; 3];
        let mut rescue = RescueBatch::new();
        rescue.push_file(path.join("under a file"), &buffer)?;
        rescue.push(&mut host, &buffer)?;
        let results: Vec<_> = rescue
            .run()
            .into_iter()
            .map(|result| result.map_err(|error| error.kind()))
            .collect();
        assert_eq!(
            (results, host),
            (vec![Err(ErrorKind::Io), Ok(RescueState::Clean)], [1, 2, 3])
        );
        assert_eq!(std::fs::read(&path).unwrap(), [1, 2, 3]);
        std::fs::remove_file(path).unwrap();

        let mut patient = RescueBatch::new();
        patient.push(&mut host, &buffer)?;
        assert_eq!(patient.run_timeout(Duration::MAX), [Ok(RescueState::Clean)]);
        Ok(())
    });
}

#[test]
fn a_drop_does_not_wait() {
    in_simulated_child("faults::a_drop_does_not_wait", |simulator| {
        let rig = Rig::new()?;
        let mut buffer = PinnedBuffer::<u8>::zeroed(&rig.context, 100)?;
        let (stream, event) = (Stream::new(&rig.context)?, Event::new(&rig.context)?);
        buffer.fill_async(1, &stream)?;
        event.record(&stream)?;
        let before = simulator.counts(None)?;
        // With a seed, the fill may have run already.
        assert!(before.queued > 0 || std::env::var_os("GPUMEM_SIM_SEED").is_some());
        drop((buffer, event, stream));
        assert_eq!(simulator.counts(None)?.host_waits, before.host_waits);
        simulator.inject_fault(0, 0)?;
        assert_eq!(kind_of(rig.context.status()), ErrorKind::DeviceFault);
        Ok(())
    });
}

#[test]
fn a_wait_callback_interrupts_a_wait_and_the_work_goes_on() {
    let name = "faults::a_wait_callback_interrupts_a_wait_and_the_work_goes_on";
    in_simulated_child(name, |_| {
        let rig = Rig::new()?;
        let mut pinned = PinnedBuffer::<u8>::zeroed(&rig.context, 4)?;
        pinned.fill_async(7, &rig.stream)?;
        set_wait_callback(|_| std::ops::ControlFlow::Break(()))?;
        assert_eq!(kind_of(pinned.host()), ErrorKind::Interrupted);
        clear_wait_callback();
        device_wait(0)?;
        assert_eq!(*pinned.host()?, [7; 4]);
        Ok(())
    });
}

#[test]
fn no_slice_changes_after_the_driver_has_failed_for_a_while() {
    let name = "faults::no_slice_changes_after_the_driver_has_failed_for_a_while";
    in_simulated_child(name, |simulator| {
        const CUDA_ERROR_UNKNOWN: i32 = 999;
        let rig = Rig::new()?;
        let source = DeviceBuffer::from_slice(&rig.context, &[2u8; 4])?;
        for (nth, blocks) in (1..30).flat_map(|nth| [(nth, false), (nth, true)]) {
            let mut pinned = PinnedBuffer::<u8>::zeroed(&rig.context, 4)?;
            simulator.fail_call(None, nth, CUDA_ERROR_UNKNOWN, true)?;
            let copied = match blocks {
                true => pinned.copy_from_device(&source),
                false => source.copy_to_async(&mut pinned, &rig.stream),
            };
            simulator.fail_call(None, 0, CUDA_ERROR_UNKNOWN, false)?;
            let host = pinned.host()?;
            let seen = host.to_vec();
            device_wait(0)?;
            assert_eq!(*host, seen, "call {nth}");
            assert!(copied.is_err() || seen == [2; 4], "call {nth}");
        }
        Ok(())
    });
}

#[test]
fn the_free_of_an_empty_buffer_returns_the_fault() {
    let name = "faults::the_free_of_an_empty_buffer_returns_the_fault";
    in_child(name, || {
        let rig = Rig::new()?;
        let (module, stream) = (&rig.module, &rig.stream);
        let mut empty = DeviceBuffer::<u32>::zeroed(&rig.context, 0)?;
        rig.delay()?;
        unsafe { launch!(module.write_to_address<<<1, 1, 0, stream>>>(&mut empty)) }?;
        assert_eq!(kind_of(empty.free()), ErrorKind::DeviceFault);
        Ok(())
    });
}

#[test]
fn a_freed_address_is_not_rescued() {
    in_child("faults::a_freed_address_is_not_rescued", || {
        let context = Context::new()?;
        let _on_the_same_page = DeviceBuffer::from_slice(&context, &[1u32])?;
        let secret = DeviceBuffer::from_slice(&context, &[2u32])?;
        let pointer = DevicePointer(secret.address()? as usize);
        assert_eq!(pointer.rescue::<u32>(1)?, [2]);
        secret.free()?;
        assert_eq!(kind_of(pointer.rescue::<u32>(1)), ErrorKind::NotFound);
        Ok(())
    });
}
