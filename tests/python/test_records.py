"""Record types through the CUDA array interface."""

import types

import numpy as np
import pytest

ALIGNED = np.dtype([("a", "i1"), ("b", "f8"), ("c", "i2")], align=True)
SCATTERED = np.dtype({"names": ["a", "b"], "formats": ["i4", "i2"], "offsets": [8, 2]})
RECORDS = {
    "aligned": ALIGNED,
    "packed": np.dtype("i1,f8"),
    "nested": np.dtype([("x", "i1"), ("in", ALIGNED), ("many", ALIGNED, (2,))], align=True),
    "offset": np.dtype({"names": ["a"], "formats": ["(2,3)i2"], "offsets": [4], "itemsize": 32}),
    "with named bytes": np.dtype([("f1", "V3"), ("f0", "i4"), ("s", "U2")], align=True),
    "with a title": np.dtype([(("Title", "t"), "i1"), ("u", "M8[s]")], align=True),
    "with metadata": np.dtype([("a", "i1"), ("b", np.dtype("i4", metadata={1: 2}))], align=True),
    "no fields": np.dtype("V5"),
}


def producer_of(buffer, **changes):
    interface = buffer.__cuda_array_interface__ | changes
    return types.SimpleNamespace(buffer=buffer, __cuda_array_interface__=interface)


@pytest.mark.parametrize("name", RECORDS)
@pytest.mark.parametrize("described_by", ["gpumem", "numpy"])
def test_a_record_keeps_its_fields_and_offsets(context, name, described_by):
    dtype = RECORDS[name]
    values = np.frombuffer(bytes(range(2 * dtype.itemsize)), dtype)
    buffer = context.from_host(values)
    changes = {"descr": dtype.descr} if described_by == "numpy" else {}
    shared = context.from_cuda_array(producer_of(buffer, **changes))
    assert shared.to_numpy().dtype == dtype and shared.to_bytes() == values.tobytes()
    assert shared.dtype == buffer.dtype and hash(shared.dtype) == hash(buffer.dtype)
    shared.write(values)
    buffer.copy().copy_from(shared)


def test_records_with_other_offsets_or_names_differ(context):
    renamed = np.dtype([("a", "i1"), ("b", "f8"), ("d", "i2")], align=True)
    packed = np.dtype([("a", "i1"), ("b", "f8"), ("c", "i2")])
    assert context.empty(1, ALIGNED).dtype not in (renamed, packed)


def test_fields_out_of_order_keep_their_offsets_and_overlapping_ones_are_refused(context):
    shared = context.from_cuda_array(producer_of(context.zeros(2, SCATTERED)))
    assert dict(shared.dtype.dtype.fields) == dict(SCATTERED.fields)
    union = np.dtype({"names": ["a", "b"], "formats": ["i4", "f4"], "offsets": [0, 0]})
    with pytest.raises(ValueError, match=r"overlapping.*view"):
        producer_of(context.zeros(2, union))


def test_the_element_size_is_that_of_the_type_string(context):
    buffer = context.zeros(2, ALIGNED)
    shared = context.from_cuda_array(producer_of(buffer, descr=ALIGNED.descr[:-1]))
    assert shared.dtype == ALIGNED
    with pytest.raises(BufferError, match="32 bytes"):
        context.from_cuda_array(producer_of(buffer, descr=[("a", "<f8", (4,))]))


def test_a_producers_own_dtype_supplies_what_its_interface_lacks(context):
    producer = producer_of(context.zeros(2, SCATTERED), descr=None)
    producer.dtype = SCATTERED
    assert context.from_cuda_array(producer).dtype == SCATTERED
