"""Sealers that are killed as they are about to change a file: `python killer.py SPOOL CONFIG`.

Each dies at the first stage that none before it has reached, until one gets through.
"""

import os
import re
import signal
import sys
from collections import Counter

from kempnerpulse.archive.sealer import Sealer

CHANGES = {"os.mkdir", "os.rename", "os.remove", "os.rmdir", "os.symlink", "os.utime", "open"}


def seal_until(spool, config, passed=None):
    """The stage at which the sealer was killed, or None if it met none but those `passed`."""
    hear, tell = os.pipe()
    if not (child := os.fork()):
        seen = Counter()

        def audit(event, arguments):
            name = os.path.basename(str(arguments[0])) if event in CHANGES else ""
            if name and (event != "open" or name.endswith((".tmp", ".journal"))):
                seen[kind := f"{event} {re.sub('[0-9a-f]{16}', '', name)}"] += 1
                if (stage := f"{kind} {seen[kind]}") not in passed:
                    os.write(tell, stage.encode())
                    os.kill(os.getpid(), signal.SIGKILL)

        try:
            lock = os.open(f"{spool}/killer.lock", os.O_CREAT)
            if passed is not None:
                sys.addaudithook(audit)
            os._exit(not Sealer(str(spool), str(config), thorough=True).serve(lock))
        finally:
            os._exit(2)
    os.close(tell)
    with open(hear) as pipe:
        stage, status = pipe.read(), os.waitpid(child, 0)[1]
    assert stage or status == 0, "the sealer failed"
    return stage or None


if __name__ == "__main__":
    stages = set()
    while stage := seal_until(*sys.argv[1:], stages):
        stages.add(stage)
        print(stage)
