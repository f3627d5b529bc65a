"""A network namespace with only loopback, so that no client can call home."""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys

_MARK = "CLIENTS_IN_NAMESPACE"
_UNSHARE = ["unshare", "--map-root-user", "--net"]
_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1


def is_inside() -> bool:
    return _MARK in os.environ


def enter() -> str:
    """Start this program again in the namespace, if the machine allows one, and say which it is."""
    if is_inside():
        _bring_up_loopback()
        return "Network: a namespace with only loopback"
    if shutil.which("unshare") and _is_allowed():
        os.execvpe("unshare", [*_UNSHARE, *sys.orig_argv], {**os.environ, _MARK: "1"})
    return "Network: not isolated, since `unshare` is missing or not allowed here"


def _is_allowed() -> bool:
    # Some systems give the namespace, but not the right to set up its interfaces.
    trial = subprocess.run([*_UNSHARE, sys.executable, "-I", __file__], capture_output=True)
    return trial.returncode == 0


def _bring_up_loopback() -> None:
    """`ip link set lo up`, for machines without `ip`."""
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))


if __name__ == "__main__":
    _bring_up_loopback()
