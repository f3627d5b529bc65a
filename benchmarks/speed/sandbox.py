"""Where the benchmark runs: on two cores, in a network namespace that has only loopback.

Portkey listens on every address, and neither peer should be able to call out.
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
from typing import NamedTuple

from benchmarks.speed import BenchmarkError

# Root needs no user namespace, and in one it could not start PostgreSQL as another user.
_AS_USER = ("--map-current-user", "--keep-caps") if os.geteuid() else ()
_UNSHARE = ("unshare", "--net", *_AS_USER)
# A user namespace of its own leaves a peer no right to change its network, or to leave it.
CONFINE = ("unshare", "--map-root-user")
# From netdevice(7).
_GET_FLAGS, _SET_FLAGS, _UP = 0x8913, 0x8914, 1
_INTERFACE_REQUEST = struct.Struct("16sH22x")


class Cores(NamedTuple):
    server: int
    driver: int


def take_cores() -> Cores:
    """Pin this process, the driver, to one core, and name another for the servers."""
    available = sorted(os.sched_getaffinity(0))
    if len(available) < 2:
        raise BenchmarkError("The benchmark needs two cores.")
    cores = Cores(*available[:2])
    os.sched_setaffinity(0, {cores.driver})
    return cores


def has_only_loopback() -> bool:
    return not any(_is_up(name) for _, name in socket.if_nameindex() if name != "lo")


def leave_network() -> None:
    """Run this same command again in a new namespace, if it is not in one and one can be had."""
    if has_only_loopback():
        if not _is_up("lo"):
            _control("lo", _SET_FLAGS, _UP)
    elif _can_unshare():
        os.execvp(_UNSHARE[0], [*_UNSHARE, sys.executable, *sys.orig_argv[1:]])


def _can_unshare() -> bool:
    try:
        return subprocess.run([*_UNSHARE, *CONFINE, "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def _is_up(interface: str) -> bool:
    return bool(_control(interface, _GET_FLAGS) & _UP)


def _control(interface: str, operation: int, flags: int = 0) -> int:
    with socket.socket() as handle:
        answer = fcntl.ioctl(handle, operation, _INTERFACE_REQUEST.pack(interface.encode(), flags))
    return _INTERFACE_REQUEST.unpack(answer)[1]
