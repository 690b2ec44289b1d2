#!/bin/sh
# kpulse epilog: stop this job's sampler, and leave the rest to the node's sealer.
# A hook that fails drains the node, so every path here ends in status 0.
# shellcheck disable=SC3067 # Every sh on Linux has test -O.
trap 'exit 0' EXIT
export PATH=@PATH@
python=@PYTHON@ config=@CONFIG@ spool=@SPOOL@
export KPULSE_STORE=@STORE@

complain() {
    echo "kpulse: job $SLURM_JOB_ID: $1" >&2
    timeout 1 logger -t kpulse -p daemon.warning "job $SLURM_JOB_ID: $1"
}

unset SLURM_JOB_COMMENT # It can hold secrets, and the environment goes into the spool.
umask 077
cd / || exit
restarts=${SLURM_JOB_RESTART_COUNT:-0}
run=$spool/${SLURM_JOB_ID:?}.$restarts
[ -d "$spool" ] || mkdir -p "$spool"
if [ ! -O "$spool" ] || [ ! "$(find "$spool" -prune -type d ! -perm /022)" ]; then
    complain "cannot write to $spool: it must be a directory that only root may change"
    exit
fi

# When a job is requeued, its epilog already gets the next run's count.
before=$spool/$SLURM_JOB_ID.$((restarts - 1))
[ ! -e "$run.start" ] && [ -e "$before.start" ] && [ ! -e "$before.end" ] && run=$before
read -r boot </proc/sys/kernel/random/boot_id
read -r uptime _ </proc/uptime
# A full disk still takes an empty file, and the journal knows the job.
if ! KPULSE_CLOCK="$boot $uptime" env -0 >"$run.ending"; then
    complain "cannot write to $spool"
    true >"$run.ending"
fi
mv "$run.ending" "$run.end"

# Only a living sampler holds this lock, so the pid is still its own. Wait until it has let go
# of the GPUs, which the site's next epilog may want to reset.
[ -e "$run.pid" ] && flock -s -n -E 75 9 9<"$run.start"
if [ $? = 75 ]; then
    read -r pid <"$run.pid" && kill -TERM "$pid"
    flock -s -w 2 9 9<"$run.start" || complain "the sampler did not stop within 2 s"
fi

if [ ! -x "$python" ]; then
    complain "$python is missing; run kpulse setup again"
    exit
fi
# The sealer holds its lock from birth, as its standard output, so none can pile up. It is born
# in its own cgroup, since with PrologFlags=RunInJob this one is the job's and about to go.
{
    flock -n 1 && setsid sh -c '
        for procs in "$0"/cgroups/kpulse-sealer.*; do [ -e "$procs" ] && echo 0 >"$procs"; done
        "$@" &' "$spool" "$python" -I -m kempnerpulse.archive.sealer "$spool" "$config"
} </dev/null >>"$spool/sealer.lock" 2>>"$spool/kpulse.log"
exit 0
