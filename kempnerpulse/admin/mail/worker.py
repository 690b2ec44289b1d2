"""The one worker of a mail spool: `python -I -m kempnerpulse.admin.mail.worker SPOOL`.

It gives each notice its report, sends it, and ends once nothing is left. One worker serves them
all, so that a thousand jobs that end together start no thousand reports on the controller.
"""

from __future__ import annotations

import fcntl
import os
import shutil
import sys
from pathlib import Path

from kempnerpulse.core.log import node_log
from kempnerpulse.core.own_limits import keep_libraries_small
from kempnerpulse.sampler.spool import try_lock

from .notices import STAND_IN_PREFIX


def main() -> None:
    """Serve the spool, unless another worker does."""
    spool = Path(sys.argv[1])
    log = node_log("mail")
    os.nice(10)
    keep_libraries_small()
    with open(spool / "lock", "a") as lock:
        while try_lock(lock.fileno(), fcntl.LOCK_EX):
            # Imported only with the lock, so that the workers that find it held cost little.
            from .job_mail import JobMail

            try:
                JobMail(spool, log).serve()
            except Exception as error:
                log(f"the notices in {spool} wait for the next one: {error!r}")
                return
            # A call that found the lock held has left its notice to us, so look again.
            fcntl.flock(lock, fcntl.LOCK_UN)
            if not any(spool.glob("notices/[!.]*")):
                break
    if spool.name.startswith(STAND_IN_PREFIX):
        shutil.rmtree(spool)


if __name__ == "__main__":
    main()
