"""File locks."""

import errno
import fcntl

from interleave_plugin.io.locking import acquire_lock


def test_a_lock_is_exclusive_until_its_file_is_closed(tmp_path):
    with (tmp_path / "lock").open("w") as second:
        with (tmp_path / "lock").open("w") as first:
            assert acquire_lock(first.fileno())
            assert not acquire_lock(second.fileno())
        assert acquire_lock(second.fileno())


def test_the_caller_decides_on_a_file_system_without_locks(monkeypatch):
    def raise_unsupported(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", raise_unsupported)
    assert acquire_lock(0)
    assert not acquire_lock(0, if_unsupported=False)
