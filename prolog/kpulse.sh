#!/bin/sh
# kpulse prolog: start this job's sampler and return at once.
# A hook that fails drains the node, so every path here ends in status 0.
# shellcheck disable=SC3067 # Every sh on Linux has test -O.
trap 'exit 0' EXIT
export PATH=@PATH@
python=@PYTHON@ config=@CONFIG@ spool=@SPOOL@
export KPULSE_STORE=@STORE@

give_up() {
    echo "kpulse: job $SLURM_JOB_ID is not profiled: $1" >&2
    timeout 1 logger -t kpulse -p daemon.warning "job $SLURM_JOB_ID is not profiled: $1"
    exit 0
}

umask 077
set -C # Whatever lies in the spool, nothing is overwritten.
cd / || exit
run=$spool/${SLURM_JOB_ID:?}.${SLURM_JOB_RESTART_COUNT:-0}
[ -x "$python" ] || give_up "$python is missing; run kpulse setup again"
[ -d "$spool" ] || mkdir -p "$spool" || give_up "cannot write to $spool"
[ -O "$spool" ] && [ ! -L "$spool" ] || give_up "$spool is not root's own directory"
[ -e "$run.start" ] && give_up "$run.start is there already"
read -r boot </proc/sys/kernel/random/boot_id
read -r uptime _ </proc/uptime
echo "$boot $uptime" >"$run.start" || give_up "cannot write to $spool"

# Slurm kills our process group as we exit. `setsid -f` races with that; this does not.
# Whatever takes another process happens in there, where the job does not wait for it.
setsid sh -c '{
    python=$1 config=$2 spool=$3 run=$4
    [ "$(find "$spool" -prune ! -perm /022)" ] || exit # The epilog says so.
    for procs in "$spool"/cgroups/kpulse-samplers.*; do [ -e "$procs" ] && echo 0 >"$procs"; done
    true >>"$spool/kpulse.log" && exec 2>>"$spool/kpulse.log"
    if [ -e "$spool/off" ]; then
        flock -w 5 "$spool/switch.lock" \
            "$python" -I -m kempnerpulse.archive.switch "$spool" "$config"
        [ -e "$spool/off" ] && exit
    fi
    exec "$python" -I -m kempnerpulse.sampler "$run" "$config"
} &' sh "$python" "$config" "$spool" "$run" </dev/null >/dev/null 2>&1
exit 0
