import io
import os
import stat
import sys

import pytest

import polars_fwl as fwl
from tests.support.saved_fits import panel, saved

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="It needs links, pipes or permissions.")


@pytest.fixture(scope="module")
def fit():
    return panel().fwl.ols("y", "x", absorb="firm")


def test_paths_and_open_files_give_the_same_bytes(fit, tmp_path):
    fit.save(tmp_path / "a.zip")
    fit.save(str(tmp_path / "b"))
    with (tmp_path / "c").open("wb", buffering=0) as file:
        fit.save(file)
        assert not file.closed
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [saved(fit)] * 3
    with (tmp_path / "a.zip").open("rb") as file:
        assert fwl.load(file).tidy().equals(fwl.load(str(tmp_path / "b")).tidy())


def test_a_stream_need_not_seek_or_take_everything_at_once(fit):
    class Trickle(io.RawIOBase):
        data = b""

        def write(self, data):
            self.data += bytes(data[:1000])
            return len(data[:1000])

        def readall(self):
            return self.data

    fit.save(stream := Trickle())
    assert fwl.load(stream).tidy().equals(fit.tidy())


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_the_old_file_is_whole_until_the_new_one_is(fit, tmp_path, monkeypatch, failure):
    (path := tmp_path / "fit.zip").write_bytes(b"old")

    def fail(descriptor):
        assert os.fstat(descriptor).st_size == len(saved(fit))
        assert path.read_bytes() == b"old"  # As a kill at this moment would leave it.
        raise failure

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        fit.save(path)
    assert [other.read_bytes() for other in tmp_path.iterdir()] == [b"old"]


@posix_only
def test_a_link_and_the_old_permissions_stay(fit, tmp_path):
    (target := tmp_path / "private.zip").touch(0o600)
    (link := tmp_path / "latest.zip").symlink_to(target)
    fit.save(link)
    assert link.is_symlink()
    assert target.read_bytes() == saved(fit)
    assert stat.S_IMODE(target.stat().st_mode) == 0o600


@posix_only
def test_a_pipe_is_written_to_and_not_replaced(fit, tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        fit.save(path)
        assert fwl.load(pipe).tidy().equals(fit.tidy())
    assert path.is_fifo()


def test_a_missing_file_or_folder_is_named(fit, tmp_path):
    for call in (fit.save, fwl.load):
        with pytest.raises(FileNotFoundError, match=r"absent.fit\.zip"):
            call(tmp_path / "absent" / "fit.zip")


@pytest.mark.parametrize(
    "file, message",
    [(io.StringIO(), "open for text"), (b"PK", "io.BytesIO"), (3, "not int"), ("memory://a", "fsspec")],
)
def test_what_is_no_binary_file_is_refused(fit, file, message):
    for call in (fit.save, fwl.load):
        with pytest.raises(fwl.ArgumentError, match=message):
            call(file)
