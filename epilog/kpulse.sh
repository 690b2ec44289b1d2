#!/bin/sh
# kpulse epilog: stop this job's sampler, and leave the rest to the node's sealer.
# A hook that fails drains the node, so every path here ends in status 0.
trap 'exit 0' EXIT
export PATH=@PATH@
python=@PYTHON@ config=@CONFIG@ spool=@SPOOL@
export KPULSE_STORE=@STORE@

complain() {
    echo "kpulse: job $SLURM_JOB_ID: $1" >&2
    logger -t kpulse -p daemon.warning "job $SLURM_JOB_ID: $1"
}

umask 077
cd / || exit
restarts=${SLURM_JOB_RESTART_COUNT:-0}
run=$spool/${SLURM_JOB_ID:?}.$restarts
# When a job is requeued, its epilog already gets the next run's count.
before=$spool/$SLURM_JOB_ID.$((restarts - 1))
[ ! -e "$run.start" ] && [ -e "$before.start" ] && [ ! -e "$before.end" ] && run=$before
[ -d "$spool" ] || mkdir -p "$spool"
if ! { env -0 >"$run.ending" && mv "$run.ending" "$run.end"; }; then
    complain "cannot write to $spool"
fi

# Only a living sampler holds this lock, so the pid is still its own. Wait until it has let go
# of the GPUs, which the site's next epilog may want to reset.
[ -e "$run.pid" ] && flock -s -n -E 75 9 9<"$run.start"
if [ $? = 75 ]; then
    read -r pid <"$run.pid" && kill -TERM "$pid"
    flock -s -w 2 9 9<"$run.start" || complain "the sampler did not stop within 2 s"
fi

if [ ! -x "$python" ]; then
    complain "$python is missing; run kpulse setup again"
elif flock -n 9 9>>"$spool/sealer.lock"; then
    setsid sh -c '"$@" &' sh "$python" -I -m kempnerpulse.archive.sealer "$spool" "$config" \
        </dev/null >/dev/null 2>>"$spool/kpulse.log"
fi
exit 0
