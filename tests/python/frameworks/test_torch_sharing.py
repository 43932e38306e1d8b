"""CUDA tensors that pass between PyTorch processes. This process only carries their pickles."""

import importlib.util
import os
import subprocess
import sys
from multiprocessing import Pipe

import pytest
from children import PROGRAMS, answers_of, start

if importlib.util.find_spec("torch") is None:
    pytest.skip("PyTorch is not installed", allow_module_level=True)


class RemoteError(Exception):
    pass


class Process:
    """One that runs programs/obey.py."""

    def __init__(self, log, allocator="gpumem", **settings):
        self.log, self.allocator, self.is_ready = log, allocator, False
        self.connection, theirs = Pipe()
        with theirs, log.open("w") as output:
            self.process = subprocess.Popen(
                [sys.executable, PROGRAMS / "obey.py", allocator, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                stdout=output,
                stderr=output,
                env=os.environ | {"OMP_NUM_THREADS": "1"} | settings,
            )

    def run(self, code, **names):
        self.ask("exec", code, names)

    def value(self, code, **names):
        return self.ask("eval", code, names)

    def take(self, sender, tensors="sent"):
        self.run("got = unpack(packed)", packed=sender.value(f"pack({tensors})"))

    def ask(self, *request):
        try:
            if not self.is_ready:
                assert self.answer() == self.allocator
                self.is_ready = True
            self.connection.send(request)
            return self.answer()
        except (EOFError, OSError):
            status, printed = self.process.wait(20), self.log.read_text()[-6000:]
            pytest.fail(f"{self.log.stem} ended with {status} at `{request[1]}`:\n{printed}")

    def answer(self):
        assert self.connection.poll(200), f"{self.log.stem} hangs:\n{self.log.read_text()[-6000:]}"
        failure, result = self.connection.recv()
        if failure:
            raise RemoteError(f"in {self.log.stem}: {failure}")
        return result

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.connection.close()


@pytest.fixture(scope="module")
def queues():
    return start(PROGRAMS / "use_multiprocessing.py")


@pytest.fixture(scope="module")
def processes(tmp_path_factory, queues):
    """All start together."""
    logs = tmp_path_factory.mktemp("logs")
    names = ("sender", "receiver", "doomed sender", "doomed receiver")
    started = {name: Process(logs / name, GPUMEM_POOL="pages") for name in names}
    started["native"] = Process(logs / "native", "native")
    started["slabs"] = Process(logs / "slabs", GPUMEM_POOL="slabs")
    yield started
    for process in started.values():
        process.kill()


@pytest.fixture
def receiver(processes):
    processes["receiver"].run("got = None; tidy()")
    return processes["receiver"]


@pytest.fixture
def sender(processes, receiver):
    processes["sender"].run("sent = None; tidy(); before = live_bytes()")
    return processes["sender"]


def test_each_side_sees_the_others_late_work(sender, receiver):
    sender.run("sent = [filled(3 * MEBIBYTE, 1)]")
    receiver.take(sender, "(torch.cuda._sleep(SLOW), [sent[0].fill_(7)])[1]")
    assert receiver.value("values(got)") == [[7]]
    receiver.run(
        "with torch.cuda.stream(torch.cuda.Stream()): torch.cuda._sleep(SLOW); got[0] += 1"
    )
    receiver.run("got = None")
    assert sender.value("values(sent)") == [[8]]


def test_views_keep_their_layout_and_their_one_storage(sender, receiver):
    sender.run("sent = torch.arange(12.0, device='cuda').view(3, 4)")
    receiver.take(sender, "[sent, sent.t()[1:], sent.new_empty(0), torch.nn.Parameter(sent)]")
    assert receiver.value("got[1].tolist()") == [[1, 5, 9], [2, 6, 10], [3, 7, 11]]
    assert receiver.value("got[1].data_ptr() - got[0].data_ptr()") == 4
    assert receiver.value("got[2].numel(), got[3].requires_grad") == (0, True)
    assert receiver.value("torch.cuda.memory_allocated()") == 0


def test_memory_is_held_until_the_receiver_deletes_its_tensor(sender, receiver):
    packed = sender.value("pack([filled(MEBIBYTE, 3)])")
    sender.run("tidy(); filled(MEBIBYTE, 9)")
    receiver.run("got = unpack(packed)", packed=packed)
    sender.run("tidy(); filled(MEBIBYTE, 9); tidy()")
    assert sender.value("live_bytes() - before") == 1 << 20
    assert receiver.value("values(got)") == [[3]]
    receiver.run("got = None")
    assert sender.value("live_bytes() - before") == 0
    with pytest.raises(RemoteError, match="it has freed the memory"):
        receiver.run("unpack(packed)")


def test_a_shortage_collects_what_was_sent_and_deleted(sender, receiver):
    sender.run("torch.cuda.empty_cache(); room = torch.cuda.memory_reserved() + 3072 * MEBIBYTE")
    sender.run("torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])")
    try:
        for value in (1, 2, 3):
            receiver.take(sender, f"[filled(2048 * MEBIBYTE, {value})]")
            assert receiver.value("values([got[0][:8], got[0][-8:]])") == [[value]] * 2
            receiver.run("got = None")
    finally:
        sender.run("torch.cuda.set_per_process_memory_fraction(1.0)")


def test_a_handle_opens_again_and_again_and_in_several_processes(processes, sender, receiver):
    sender.run("sent = [filled(100, 0)]")
    packed = sender.value("pack(sent)")
    for opener in (receiver, receiver, processes["slabs"], sender):
        opener.run("got = unpack(packed) + unpack(packed); got[0] += 1; tidy()", packed=packed)
        assert opener.value("got[0].data_ptr() == got[1].data_ptr()")
        opener.run("got = None; tidy()")
    assert sender.value("values(sent)") == [[4]]


def test_thousands_of_tensors_are_held_at_once_and_all_go_back(sender, receiver):
    sender.run("sent = [filled(100, number % 251) for number in range(2000)]")
    receiver.take(sender)
    sender.run("sent = None")
    assert receiver.value("torch.stack(got)[:, 99].tolist()") == [n % 251 for n in range(2000)]
    receiver.run("got = None")
    assert sender.value("tidy() or live_bytes() - before") == 0


def test_a_graphs_outputs_show_each_replay(sender, receiver):
    sender.run("source = filled(1000, 1); source * 2; source + 5; graph = torch.cuda.CUDAGraph()")
    sender.run("with torch.cuda.graph(graph): sent = [source * 2, source + 5]")
    sender.run("graph.replay()")
    receiver.take(sender)
    assert receiver.value("values(got)") == [[2], [6]]
    sender.run("source.fill_(10); graph.replay(); tidy()")
    assert receiver.value("values(got)") == [[20], [15]]


@pytest.mark.parametrize("name", ["sender", "slabs"])
def test_a_mempools_tensors_share_a_mapping_and_are_not_reused(processes, receiver, name):
    owner, distance = processes[name], "{0}[1].data_ptr() - {0}[0].data_ptr()".format
    owner.run("private = torch.cuda.MemPool()")
    owner.run("with torch.cuda.use_mem_pool(private): sent = [filled(999, 1), filled(999, 2)]")
    receiver.take(owner)
    assert receiver.value(distance("got")) == owner.value(distance("sent"))
    owner.run("sent = None; tidy()")
    owner.run("with torch.cuda.use_mem_pool(private): sent = [filled(999, 9), filled(999, 9)]")
    owner.run("tidy()")
    assert receiver.value("values(got)") == [[1], [2]]


@pytest.mark.parametrize(
    ("origin", "goal"), [("slabs", "receiver"), ("slabs", "native"), ("native", "receiver")]
)
def test_tensors_pass_by_the_drivers_own_handles(processes, origin, goal):
    processes[origin].run("sent = [filled(700, 1), filled(700, 2), filled(3 * MEBIBYTE, 3)]")
    processes[goal].take(processes[origin])
    assert processes[goal].value("values(got)") == [[1], [2], [3]]
    processes[goal].run("got[1] += 5; got = None; tidy()")
    assert processes[origin].value("values(sent)") == [[1], [7], [3]]


def test_pytorchs_own_allocator_refuses_our_handle_and_goes_on(processes, sender):
    with pytest.raises(RemoteError, match=r"RuntimeError: .*does not know how to handle"):
        processes["native"].take(sender, "[filled(8, 1)]")
    assert processes["native"].value("values([filled(8, 2)])") == [[2]]


def test_memory_goes_back_when_its_receiver_is_killed(processes, sender):
    processes["doomed receiver"].take(sender, "[filled(MEBIBYTE, 3)]")
    assert sender.value("tidy() or live_bytes() - before") == 1 << 20
    processes["doomed receiver"].kill()
    assert sender.value("falls_to(before)")


def test_a_killed_sender_leaves_valid_tensors_and_a_clear_error(processes, receiver):
    doomed = processes["doomed sender"]
    receiver.take(doomed, "[filled(MEBIBYTE, 3)]")
    unopened = doomed.value("pack([filled(MEBIBYTE, 4)])")
    doomed.run("torch.cuda._sleep(5 * SLOW)")
    doomed.kill()
    with pytest.raises(RemoteError, match="the process that offered it has ended"):
        receiver.run("unpack(packed)", packed=unopened)
    assert receiver.value("values([got[0].add_(1)])") == [[4]]
    receiver.run("got = None; tidy()")


def test_queues_and_the_arguments_of_a_spawned_process_carry_tensors(queues):
    expected = {"results": [8 * number for number in range(20)], "weights": [2] * 4, "status": 0}
    assert answers_of(queues.result()) == [expected]
