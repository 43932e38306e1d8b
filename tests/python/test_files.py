"""Copies between buffers and files."""

import numpy
import pytest

import gpumem


@pytest.mark.parametrize("kind", ["device", "pinned", "managed"])
def test_a_view_goes_to_a_file_and_a_range_comes_back(context, tmp_path, kind):
    values, path = numpy.arange(1000, dtype="int32"), tmp_path / "values é"
    buffer = context.from_host(values, kind=kind)
    buffer[10:].read_to_file(path)
    assert path.read_bytes() == values[10:].tobytes()
    buffer[:2].write_from_file(str(path), "1KiB")
    assert buffer[:3].to_numpy().tolist() == [266, 267, 2]


def test_links_to_a_file_that_is_not_there_yet_stay_links(context, tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "latest").symlink_to("disk/next")
    (tmp_path / "disk/next").symlink_to("file")
    context.from_host(b"abc").read_to_file(tmp_path / "latest")
    assert (tmp_path / "latest").is_symlink() and (tmp_path / "disk/next").is_symlink()
    assert (tmp_path / "disk/file").read_bytes() == b"abc"

    (tmp_path / "astray").symlink_to(tmp_path / "missing/file")
    with pytest.raises(gpumem.FileError, match="No such file"):
        context.from_host(b"abc").read_to_file(tmp_path / "astray")
    assert (tmp_path / "astray").is_symlink()


def test_a_batch_takes_a_file_or_its_descriptor(context, tmp_path):
    (tmp_path / "file").write_bytes(b"abcdefgh")
    first, second = context.zeros(2), context.zeros(3)
    with open(tmp_path / "file", "rb") as file:
        gpumem.copy_batch_from_file(iter([(first, 6), (second, 1)]), file)
        assert (first.to_bytes(), second.to_bytes()) == (b"gh", b"bcd")
        gpumem.copy_batch_from_file([(first, 0)], file.fileno())
        gpumem.copy_batch_from_file([], file)
        assert first.to_bytes() == b"ab" and file.tell() == 0
        with pytest.raises(TypeError, match="Buffer"):
            gpumem.copy_batch_from_file([(bytearray(2), 0)], file)
    with pytest.raises(TypeError, match="open file"):
        gpumem.copy_batch_from_file([(first, 0)], tmp_path / "file")


def test_a_file_that_will_not_do_raises_and_changes_nothing(context, tmp_path):
    (tmp_path / "short").write_bytes(b"abc")
    buffer = context.from_host(b"1234")
    with pytest.raises(gpumem.FileError, match=r"4 bytes.*3 bytes"):
        buffer.write_from_file(tmp_path / "short")
    with pytest.raises(gpumem.OutOfRange):
        buffer.write_from_file(tmp_path / "short", -1)
    with pytest.raises(gpumem.FileError, match="missing"):
        buffer.read_to_file(tmp_path / "missing" / "file")
    assert buffer.to_bytes() == b"1234"
    assert [each.name for each in tmp_path.iterdir()] == ["short"]
