"""Label scopes."""

import asyncio
import threading

import pytest

import gpumem
from gpumem import _labels


def test_the_innermost_scope_labels_a_buffer_that_has_no_label(context):
    with gpumem.label("model"):
        assert context.empty(1).label == "model"
        with gpumem.label("kv caché"):
            assert context.zeros(1).label == "kv caché"
            assert context.from_host(b"x", kind="pinned").label == "kv caché"
            assert context.empty(1, label="mine").label == "mine"
        with gpumem.label(""):
            assert context.empty(1).label == ""
        assert context.empty(1).label == "model"
    assert context.empty(1).label == ""


def test_a_scope_labels_a_heap(context):
    with gpumem.label("scratch"), context.heap("1MiB"):
        assert [block.label for block in context.snapshot()] == ["scratch"]


def test_a_scope_labels_pointers(context):
    with gpumem.label("raw"), context.private_pool() as pool:
        addresses = [context.alloc_pointer(1), pool.alloc_pointer(1)]
        assert [block.label for block in context.snapshot()] == ["raw", "raw"]
        for address in addresses:
            gpumem.free_pointer(address)


def test_listeners_hear_each_change_even_when_the_body_raises(monkeypatch):
    heard = []
    monkeypatch.setattr(_labels, "listeners", [heard.append])
    with pytest.raises(KeyError), gpumem.label("outer"), gpumem.label("inner"):
        raise KeyError
    assert heard == [b"outer", b"inner", b"outer", None]


def test_a_scope_does_not_reach_a_thread_that_is_running():
    entered, seen = threading.Event(), []
    thread = threading.Thread(target=lambda: (entered.wait(), seen.append(_labels.current())))
    thread.start()
    with gpumem.label("main"):
        entered.set()
        thread.join()
    assert seen == [None]


def test_tasks_that_take_turns_keep_their_own_labels():
    async def task(name):
        with gpumem.label(name):
            await asyncio.sleep(0)
            return _labels.current()

    async def both():
        return await asyncio.gather(task("a"), task("b"))

    assert asyncio.run(both()) == [b"a", b"b"]


@pytest.mark.parametrize(("name", "error"), [(3, TypeError), ("a\0b", gpumem.InvalidArgument)])
def test_a_bad_label_is_refused(name, error):
    with pytest.raises(error, match="the label"), gpumem.label(name):
        pass
    assert _labels.current() is None
