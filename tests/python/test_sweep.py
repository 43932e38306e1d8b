"""The examples end cleanly whichever driver call fails. tests/sweep does the same for C."""

from pathlib import Path

import pytest
from conftest import kernels_path

import gpumem

EXAMPLES = Path(__file__).resolve().parents[2] / "docs/examples"

# Each run is a fork of a process that has not yet opened the driver.
SWEEP = """
    import gc, io, itertools, os, re, runpy, signal, sys, time, traceback
    import numpy, warnings
    from gpumem import sim

    warnings.simplefilter("ignore")

    # What the driver itself refuses to release is no leak.
    RELEASE = re.compile("cu(Mem(Release|Unmap|AddressFree)|DevicePrimaryCtxRelease)")
    UNSTRUCK = 7

    def holds_memory():
        counts = sim.counts()
        return counts.contexts + counts.pages + counts.mappings + counts.reservations != 0

    def run(nth):
        signal.alarm(60)
        sim.fail_call(None, {code}, nth=nth)
        start, messages, sys.stdout = sim.call_count(), [], io.StringIO()
        sys.argv = ["example", {module!r}]
        try:
            runpy.run_path({example!r})
            assert sys.stdout.getvalue() == {output!r}
        except gpumem.Error as error:
            assert str(error)
            messages.append(str(error))
        gc.collect()
        while holds_memory() and not any(map(RELEASE.search, messages)):
            messages = [str(gpumem.fault()), *map(str, gpumem.take_deferred_errors())]
            time.sleep(0.001)
        return 0 if sim.call_count() - start >= nth else UNSTRUCK

    for nth in itertools.count(1):
        if (child := os.fork()) == 0:
            try:
                os._exit(run(nth))
            except BaseException:
                traceback.print_exc()
                os._exit(1)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status == UNSTRUCK:
            break
        assert status == 0, f"the run that fails call {{nth}} ended with {{status}}"
    print(nth - 1)
"""


@pytest.mark.parametrize("code", [999, 700], ids=["error", "fault"])
@pytest.mark.parametrize(
    ("name", "output"), [("quickstart.py", "[0. 1. 2. 3. 4.]\n"), ("python_arrays.py", "")]
)
def test_an_example_raises_or_is_right_and_leaks_nothing(child, name, output, code):
    if not gpumem.sim.is_active():
        pytest.skip("needs the simulator")
    module = str(kernels_path("test_kernels"))
    sweep = SWEEP.format(example=str(EXAMPLES / name), output=output, code=code, module=module)
    assert int(child(sweep).stdout) > 50
