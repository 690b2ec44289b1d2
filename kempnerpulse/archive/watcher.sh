#!/bin/sh
# The node's one watcher: `sh watcher.sh SPOOL PYTHON [enter]`. It notices samplers that have died.
# It is a shell script so that it costs next to nothing, and starts Python only when one has.
# It holds watcher.lock from birth, as its standard output, and ends with the node's last run.
# shellcheck disable=SC3013 # Every sh on Linux has test -ef.
spool=$1
python=$2

# Sets $runs to the runs that should have a sampler, and $dead if any of them has none.
look() {
    runs=
    dead=
    for launch in "$spool"/*.launch; do
        run=${launch%.launch}
        [ -e "$run.start" ] && [ ! -e "$run.end" ] && read -r claim <"$launch" || continue
        runs="$runs ${run##*/}"
        # A path under /proc, so neither a zombie nor a reused pid passes for the sampler.
        [ "$claim" -ef "$run.start" ] || dead=1
    done 2>/dev/null
}

watch() {
    quiet_rounds=0
    # If the installation has been moved, the lock is left to a watcher of the new one.
    while [ -x "$python" ]; do
        # A young job may be a short one, of which ten seconds would be much.
        if [ "$quiet_rounds" -lt 15 ]; then pause=2; else pause=10; fi
        sleep "$pause" >/dev/null || exit
        before=$runs
        look
        if [ ! "$runs" ]; then
            # A sampler that finds the lock held starts no watcher, so look again after letting go.
            flock -u 1
            look
            [ "$runs" ] && flock -n 1 || exit
        fi
        quiet_rounds=$((quiet_rounds + 1))
        [ "$runs" = "$before" ] || quiet_rounds=0
        if [ "$dead" ] && [ -x "$python" ]; then
            # It fails while pip replaces the package. The pause keeps the log short.
            "$python" -I -m kempnerpulse.archive.respawner "$spool" >/dev/null \
                2>>"$spool/kpulse.log" || sleep 30 >/dev/null
        fi
    done
}

umask 077
cd / || exit
if [ "$3" = enter ]; then
    for procs in "$spool"/cgroups/kpulse-samplers.*; do [ -e "$procs" ] && echo 0 >"$procs"; done
fi
exec </dev/null 2>/dev/null
watch &
