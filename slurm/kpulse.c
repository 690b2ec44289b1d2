/* The SPANK plugin that gives sbatch, salloc and srun --kpulse. Build it with `kpulse setup --plugin`.
 *
 * It only carries the words to the job's prolog and epilog, as SPANK_KPULSE. They are judged by
 * kempnerpulse.sampler.request, here as on the node, so the site's limits have one home. Without
 * the option it does nothing, and inside Slurm's daemons it never does anything.
 */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <slurm/spank.h>

#if !defined(KPULSE_PYTHON) || !defined(KPULSE_CONFIG)
#error "define KPULSE_PYTHON and KPULSE_CONFIG, as kpulse setup --plugin does"
#endif

SPANK_PLUGIN(kpulse, 1)

enum { LONGEST_REQUEST = 256, PATIENCE_MS = 10000 };

static const char ACCEPTED[] = "accepted", REFUSED[] = "refused: ";
static char request[LONGEST_REQUEST + 1];

/* Leave the judge's one line in `verdict`, which stays empty if it gives none in time. */
static void ask_judge(const char *words, char *verdict, size_t size)
{
    char *argv[] = {KPULSE_PYTHON, "-I", "-m", "kempnerpulse.sampler.request",
                    KPULSE_CONFIG, (char *)words, NULL};
    char *env[] = {"LANG=C.UTF-8", NULL};
    posix_spawn_file_actions_t streams;
    int ends[2], failed;
    pid_t judge;

    memset(verdict, 0, size);
    if (pipe2(ends, O_CLOEXEC))
        return;
    posix_spawn_file_actions_init(&streams);
    posix_spawn_file_actions_adddup2(&streams, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&streams, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    failed = posix_spawn(&judge, argv[0], &streams, NULL, argv, env);
    posix_spawn_file_actions_destroy(&streams);
    close(ends[1]);
    if (!failed) {
        struct pollfd answer = {.fd = ends[0], .events = POLLIN};
        int answered = poll(&answer, 1, PATIENCE_MS) > 0;

        if (answered && read(ends[0], verdict, size - 1) < 0)
            verdict[0] = '\0';
        if (!answered)
            kill(judge, SIGKILL);
        /* One that hangs in a file system may not die, so it is not waited for. */
        while (waitpid(judge, NULL, answered ? 0 : WNOHANG) < 0 && errno == EINTR)
            continue;
    }
    close(ends[0]);
    verdict[strcspn(verdict, "\n")] = '\0';
}

/* Slurm ignores the failures of an optional plugin, except here: this is where to refuse. */
static int take_option(int value, const char *words, int remote)
{
    char verdict[1024];

    (void)value;
    if (remote || !words)
        return 0;
    if (spank_context() == S_CTX_LOCAL && getenv("SLURM_JOB_ID")) {
        slurm_info("kpulse: --kpulse is ignored on a step. Give it to sbatch or salloc.");
        return 0;
    }
    if (strlen(request) + 1 + strlen(words) > LONGEST_REQUEST) {
        slurm_error("kpulse: --kpulse takes at most %d characters.", LONGEST_REQUEST - 1);
        return -1;
    }
    ask_judge(words, verdict, sizeof verdict);
    if (!strncmp(verdict, REFUSED, strlen(REFUSED))) {
        slurm_error("kpulse: %s", verdict + strlen(REFUSED));
        return -1;
    }
    if (strcmp(verdict, ACCEPTED))
        slurm_info("kpulse: --kpulse cannot be checked here, so it is left to the node. "
                   "`kpulse doctor` says why.");
    if (request[0])
        strcat(request, ",");
    strcat(request, words);
    return 0;
}

static struct spank_option option = {
    .name = "kpulse",
    .arginfo = "WORD[,WORD]",
    .usage = "interval=SECONDS between samples; off for no samples; "
             "report to get the job's report beside its output; "
             "stacks to record its Python stacks",
    .has_arg = 1,
    .cb = take_option,
};

int slurm_spank_init(spank_t spank, int argc, char **argv)
{
    spank_context_t context = spank_context();
    int submitting = context == S_CTX_LOCAL || context == S_CTX_ALLOCATOR;

    (void)argc, (void)argv;
    /* Slurm would repeat a job's option to each srun and sbatch inside it, which never asked. */
    if (submitting)
        unsetenv("SLURM_SPANK__SLURM_SPANK_OPTION_kpulse_kpulse");
    if (submitting || context == S_CTX_REMOTE) /* slurmstepd complains of unknown options. */
        spank_option_register(spank, &option);
    return ESPANK_SUCCESS;
}

int slurm_spank_init_post_opt(spank_t spank, int argc, char **argv)
{
    (void)argc, (void)argv;
    if (request[0] && spank_job_control_setenv(spank, "KPULSE", request, 1) != ESPANK_SUCCESS)
        slurm_error("kpulse: Slurm did not take --kpulse=%s, so it is ignored.", request);
    request[0] = '\0'; /* The next component of a heterogeneous job is parsed afresh. */
    return ESPANK_SUCCESS;
}
