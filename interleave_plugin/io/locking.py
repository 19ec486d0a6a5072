"""Advisory file locks, which the kernel releases however the process ends."""

import errno
import fcntl


def acquire_lock(descriptor: int, *, inheritable: bool = True, if_unsupported: bool = True) -> bool:
    """Lock an open file exclusively, without blocking. Closing the file releases the lock.

    Args:
        descriptor: The file descriptor; that of a directory works if `inheritable` is true.
        inheritable: Whether child processes share the lock (`flock`) or not (`lockf`).
        if_unsupported: The result on a file system that has no locks.

    Returns:
        False if the lock is held by someone else.
    """
    lock = fcntl.flock if inheritable else fcntl.lockf
    try:
        lock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return if_unsupported and error.errno not in (errno.EACCES, errno.EAGAIN)
    return True
