"""A context has one pressure callback, and exports give memory back beside it."""

import pytest

import gpumem

PART = 24 << 20


def test_the_pressure_callback_can_make_room():
    with gpumem.Context(limit="64MiB") as context:
        cached = context.empty(48 << 20, label="cache")
        assert [(block.label, block.size) for block in context.snapshot()] == [("cache", 48 << 20)]
        context.set_pressure_callback(lambda kind, size: cached.close())
        assert context.empty(48 << 20).nbytes == 48 << 20 and cached.closed


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("steps", ["set, export", "export, set"])
def test_a_users_callback_and_an_export_both_give_memory_back(simulated, shared, steps):
    simulated(f"""
        context, calls = gpumem.Context(shared={shared}, limit="64MiB"), []
        cached = context.empty({PART})

        def make_room(kind, size):
            calls.append(kind)
            cached.close()

        for step in {steps.split(", ")}:
            if step == "set":
                context.set_pressure_callback(make_room)
            else:  # The consumer lets go, which retires the memory.
                context.from_dlpack(context.empty({PART}).__dlpack__()).close()
        assert context.stats().live_bytes == 2 * {PART}
        whole = context.empty(2 * {PART})
        assert (calls, context.stats().live_blocks) == (["device"], 1)
    """)


def test_a_shared_contexts_callback_lasts_until_it_is_removed(simulated):
    simulated("""
        import pytest
        calls = []
        with gpumem.Context(shared=True) as ended:
            ended.set_pressure_callback(lambda kind, size: calls.append(size))
        with gpumem.Context(shared=True, limit=0) as context:
            for _ in range(2):
                with pytest.raises(gpumem.OutOfMemory):
                    context.empty(512)
                context.set_pressure_callback(None)
        assert calls == [512]
    """)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("steps", ["set, export", "export, set"])
@pytest.mark.parametrize("export", ["dlpack", "interface"])
def test_an_export_leaves_the_callback_of_c_code_alone(simulated, shared, steps, export):
    simulated(f"""
        import ctypes
        from gpumem import _native
        library, calls = _native.library(), []
        context = gpumem.Context(shared={shared}, limit="64MiB")
        callback = _native.gpumem_pressure_callback_t(lambda _, kind, size: calls.append(size))
        for step in {steps.split(", ")}:
            if step == "set":
                library.gpumem_context_set_pressure_callback(context.handle, callback, None)
            elif {export == "dlpack"}:
                context.from_dlpack(context.empty({PART}).__dlpack__()).close()
            else:
                context.empty({PART}).__cuda_array_interface__
        # An allocation of C code's own, for which the retired memory must make way.
        status = library.gpumem_buffer_alloc(context.handle, 2 * {PART}, None, ctypes.c_void_p())
        assert (status, calls) == (0, [2 * {PART}])
    """)


def test_another_handle_to_the_shared_context_leaves_the_callback_of_c_code_alone(simulated):
    simulated("""
        import pytest
        from gpumem import _native
        context, calls = gpumem.Context(shared=True, limit=0), []
        context.set_pressure_callback(lambda kind, size: calls.append("Python"))
        callback = _native.gpumem_pressure_callback_t(lambda *_: calls.append("C"))
        _native.library().gpumem_context_set_pressure_callback(context.handle, callback, None)
        with pytest.raises(gpumem.OutOfMemory):
            gpumem.Context(shared=True).empty(512)
        assert calls == ["C"]
    """)
