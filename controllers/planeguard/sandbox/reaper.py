"""A script that ends a sandbox's processes and removes its folder, however its owner ends.

It leads the process group that they all join. Only the owner holds the other end of its standard
input, so that closes even when the owner gets SIGKILL.
"""

import os
import shutil
import signal
import sys
import time


def reap(folder: str) -> None:
    # The kernel hangs up on an orphaned group that has a stopped member.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    sys.stdin.buffer.read()
    group = os.getpid()
    if os.fork():
        os.wait()
        return
    os.setsid()  # Leave the group, to outlive it.
    os.killpg(group, signal.SIGKILL)
    for _ in range(20):  # A dying process may still add a file.
        shutil.rmtree(folder, ignore_errors=True)
        if not os.access(folder, os.F_OK):
            return
        time.sleep(0.1)


if __name__ == "__main__":
    reap(sys.argv[1])
