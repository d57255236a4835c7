"""The start of the command's process."""

import os
import sys


def launch() -> None:
    # glibc keeps small freed blocks for their thread. Those that it cuts off aligned tensors then keep the gaps
    # between tensors from merging, which costs 150 MB and more. It reads this setting only as a program starts.
    if sys.platform == "linux" and "GLIBC_TUNABLES" not in os.environ:
        os.environ["GLIBC_TUNABLES"] = "glibc.malloc.tcache_count=0"
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    from steermoe.cli import main

    main()


if __name__ == "__main__":
    launch()
