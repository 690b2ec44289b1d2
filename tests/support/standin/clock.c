/* For LD_PRELOAD: the wall clock is an hour behind for as long as /var/spool/behind exists. */
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int failed = syscall(SYS_clock_gettime, clock, time);
    if (!failed && clock == CLOCK_REALTIME && access("/var/spool/behind", F_OK) == 0)
        time->tv_sec -= 3600;
    return failed;
}
