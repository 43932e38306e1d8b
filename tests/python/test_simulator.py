"""The controls of gpumem.sim. Each test has a process, so these run beside a GPU too."""


def test_peers_need_a_path_and_arrays_stay_on_their_device(simulated):
    simulated("""
        import pytest
        gpumem.sim.reset(device_count=3, device_bytes=1 << 30)
        assert gpumem.device_count() == 3 and gpumem.device_info(2).total_bytes == 1 << 30
        first, second = gpumem.Context(0), gpumem.Context(1)
        gpumem.sim.set_peer_path(first, 2, False)
        with pytest.raises(gpumem.Unsupported):
            first.enable_peer(2)
        with pytest.raises(gpumem.NoDevice):
            first.enable_peer(3)
        first.enable_peer(1)
        source, destination = first.from_host(b"abc"), second.empty(3)
        destination.copy_from(source, stream=second.stream())
        assert (destination.to_bytes(), destination.device) == (b"abc", 1)
        for take in (second.from_dlpack, second.from_cuda_array):
            with pytest.raises(BufferError, match="device 0"):
                take(source)
        gpumem.sim.inject_fault(second, 716)
        with pytest.raises(gpumem.DeviceFault) as caught:
            destination.to_bytes()
        assert caught.value.driver_code == 716
    """)


def test_calls_are_counted_and_made_to_fail(simulated):
    simulated("""
        import pytest
        from gpumem import sim
        context, name = gpumem.Context(), "cuStreamCreateWithPriority"
        calls, streams = sim.call_count(name), sim.counts(context).streams
        sim.fail_call(name, 1, nth=2, repeat=True)
        stream = context.stream()
        assert (sim.call_count(name), sim.counts().streams) == (calls + 1, streams + 1)
        for _ in range(2):
            with pytest.raises(gpumem.Error) as caught:
                context.stream()
            assert caught.value.driver_code == 1
        sim.fail_call(name, 1, nth=0)
        context.stream().close()
        with pytest.raises(gpumem.InvalidArgument):
            sim.fail_call("cuNoSuchCall", 1)

        buffer = context.zeros(4)
        buffer.fill(1, stream=stream)
        assert sim.counts().queued > 0
        sim.start_work(context)
        while sim.counts().queued:
            pass

        sim.set_attribute(context, 16, 5)
        assert gpumem.device_attribute(0, 16) == 5
        sim.reset()
        with pytest.raises(gpumem.ContextLost):
            buffer.to_bytes()
    """)


def test_with_an_old_driver_a_number_needs_a_type(simulated):
    simulated("""
        import ctypes, os, pytest
        gpumem.sim.hide_symbol("cuFuncGetParamInfo")
        with pytest.raises(gpumem.InvalidArgument):
            gpumem.sim.hide_symbol("cuNoSuchCall")
        context, build = gpumem.Context(), os.environ["GPUMEM_BUILD_DIR"]
        put = context.load_module(f"{build}/tests/api/test_kernels.sim.so").kernel("set_words")
        word = context.zeros(1, "uint32")
        with pytest.raises(gpumem.Unsupported, match="ctypes scalar"):
            put(word, 1, 7)
        put(word, ctypes.c_uint32(1), ctypes.c_uint32(7))
        assert put.parameter_sizes is None and word.to_bytes()[0] == 7
    """)


def test_the_simulator_can_be_chosen_after_no_driver_was_found(child):
    child(
        """
        import pytest
        assert not gpumem.sim.is_active()
        with pytest.raises(gpumem.InvalidState):
            gpumem.sim.inject_fault()
        gpumem.sim.enable()
        assert gpumem.sim.is_active()
        """,
        GPUMEM_DRIVER="/no/such/driver",
    )


def test_a_context_says_beforehand_whether_it_can_be_rescued(simulated):
    simulated(
        """
        import pytest
        gpumem.Context().check_rescue()
        with pytest.raises(gpumem.Unsupported, match="slabs"):
            gpumem.Context(slabs=True).check_rescue()
        """,
        GPUMEM_POOL="pages",
    )


def test_a_buffer_is_rescued_to_a_file_after_a_fault(simulated, tmp_path):
    simulated(f"""
        import pathlib, pytest
        context, folder = gpumem.Context(), pathlib.Path({str(tmp_path)!r})
        buffer = context.from_host(b"abcdef")
        gpumem.sim.inject_fault(context)
        assert buffer[2:].rescue_to_file(folder / "part") is gpumem.RescueState.CLEAN
        with pytest.raises(gpumem.FileError):
            buffer.rescue_to_file(folder / "missing" / "whole")
    """)
    assert [(file.name, file.read_bytes()) for file in tmp_path.iterdir()] == [("part", b"cdef")]
