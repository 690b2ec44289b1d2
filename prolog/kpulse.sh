#!/bin/sh
# kpulse prolog: start this job's sampler and return at once.
# A hook that fails drains the node, so every path here ends in status 0.
trap 'exit 0' EXIT
export PATH=@PATH@
python=@PYTHON@ config=@CONFIG@ spool=@SPOOL@
export KPULSE_STORE=@STORE@

give_up() {
    echo "kpulse: job $SLURM_JOB_ID is not profiled: $1" >&2
    logger -t kpulse -p daemon.warning "job $SLURM_JOB_ID is not profiled: $1"
    exit 0
}

umask 077
cd / || exit
run=$spool/${SLURM_JOB_ID:?}.${SLURM_JOB_RESTART_COUNT:-0}
[ -x "$python" ] || give_up "$python is missing; run kpulse setup again"
[ -d "$spool" ] || mkdir -p "$spool"
true >"$run.start" || give_up "cannot write to $spool"

# Slurm kills our process group as we exit. `setsid -f` races with that; this does not.
setsid sh -c '"$@" &' sh "$python" -I -m kempnerpulse.sampler "$run" "$config" \
    </dev/null >/dev/null 2>>"$spool/kpulse.log"
exit 0
