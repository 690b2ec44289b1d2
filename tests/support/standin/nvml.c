/* A stand-in libnvidia-ml.so.1 whose readings are known functions of time.
 *
 * It reads the scenario in $NVML_SCENARIO, else /var/spool/nvml.scenario: a line per device, in
 * NVML's order, of a UUID followed by key=value pairs (see `struct nvmlDevice_st`). With t the
 * monotonic clock, a board draws watts + swing sin(t), and its counter is the integral of that.
 * Lines of "DEVICE PID MIB" in SCENARIO.pids are the processes on the GPUs.
 * With costly=1, each call burns the CPU time that it took on an H200 (see docs/performance.md).
 * A device with driven=1 does what a job tells it through SCENARIO.MINOR (see driven_gpu.py).
 */
#include <math.h>
#include <nvml.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

#define MIB (1024ULL * 1024)
#define MOST_DEVICES 128

struct nvmlDevice_st {
    char uuid[80];
    double minor, hopper, watts, swing, busy, memory_mib, reasons, old_driver, bad_rows;
    double parent, instance, slices;                          /* MIG: parent is a line number */
    double lost_after, hang_after, reset_after, xid_after;    /* seconds since nvmlInit */
    double xid, then_xid, third_xid;                          /* the codes that come then, at once */
    double power_mw;                                          /* if set, the power reading */
    double power_error, temperature_error;                    /* if set, what those calls return */
    double refused_metric, refusal;                           /* a GPM id that fails a whole call */
    double driver;                                            /* 470 or 535, for their process lists */
    double costly, driven, asked_at, busy_seconds_then;
    int xid_wanted;
};

/* A driven device's latest kernel, and its totals before that. */
enum { BUSY, SM, TENSOR, FP64, DRAM, WATTS, RATES };
struct work { double since, until, pid, mib, rates[RATES], totals[RATES]; };
struct nvmlGpmSample_st { double at; nvmlDevice_t device; struct work work; };

static struct nvmlDevice_st devices[MOST_DEVICES];
static int device_count, sessions;
static double started;
static char pids_path[4096];
static const char *scenario_path;

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

static const struct { const char *call; double milliseconds; } COSTS[] = {
    {"TotalEnergyConsumption", 3.63}, {"GpmMetricsGet", 1.90}, {"SampleGet", 0.23},
    {"MemoryInfo", 0.06}, {"RunningProcesses", 0.04}, {"RemappedRows", 0.78},
    {"PcieReplayCounter", 0.38}, {"FieldValues", 0.09}, {"EventSetWait", 0.09},
    {"PcieThroughput", 1.1}, {"", 0.015},
};

static double cpu_milliseconds(void) {
    struct timespec t;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
    return t.tv_sec * 1e3 + t.tv_nsec / 1e6;
}

static void burn(nvmlDevice_t d, const char *call) {
    if (!d->costly) return;
    int at = 0;
    while (!strstr(call, COSTS[at].call)) at++;
    double until = cpu_milliseconds() + COSTS[at].milliseconds;
    while (cpu_milliseconds() < until);
}

static int past(double seconds) { return seconds > 0 && now() - started > seconds; }
static int is_instance(nvmlDevice_t d) { return d->slices > 0; }

static nvmlDevice_t nth_instance(nvmlDevice_t board, unsigned n) {
    for (nvmlDevice_t d = devices; d < devices + device_count; d++)
        if (is_instance(d) && devices + (int)d->parent == board && n-- == 0) return d;
    return NULL;
}

static struct work work_of(nvmlDevice_t d) {
    struct work work = {0};
    if (!d->driven) return work;
    char path[4096];
    snprintf(path, sizeof path, "%s.%d", scenario_path, (int)d->minor);
    FILE *file = fopen(path, "r");
    if (!file) return work;
    flock(fileno(file), LOCK_SH);
    if (fread(&work, sizeof work, 1, file) != 1) work = (struct work){0};
    fclose(file);
    return work;
}

static double total(struct work work, int rate, double t) {
    return work.totals[rate] + work.rates[rate] * fmax(0, fmin(t, work.until) - work.since);
}

static double rate_now(nvmlDevice_t d, int rate) {
    struct work work = work_of(d);
    return now() < work.until ? work.rates[rate] : 0;
}

/* The percentage of the time since the last question in which a kernel ran. */
static double busy_percent(nvmlDevice_t d) {
    if (!d->driven) return d->busy;
    struct work work = work_of(d);
    double t = now(), seconds = total(work, BUSY, t);
    d->busy = d->asked_at ? round(100 * (seconds - d->busy_seconds_then) / (t - d->asked_at)) : 0;
    d->asked_at = t, d->busy_seconds_then = seconds;
    return d->busy = fmin(d->busy, 100);
}

static void parse(char *line, nvmlDevice_t d) {
    *d = (struct nvmlDevice_st){.minor = d - devices, .hopper = 1, .watts = 70, .xid = 79};
    snprintf(d->uuid, sizeof d->uuid, "%s", strtok(line, " \n"));
    for (char *pair; (pair = strtok(NULL, " \n"));) {
#define KEY(name) if (sscanf(pair, #name "=%lf", &d->name) == 1) continue;
        KEY(minor) KEY(hopper) KEY(watts) KEY(swing) KEY(busy) KEY(memory_mib) KEY(reasons)
        KEY(old_driver) KEY(bad_rows) KEY(parent) KEY(instance) KEY(slices)
        KEY(lost_after) KEY(hang_after) KEY(reset_after) KEY(xid_after)
        KEY(xid) KEY(then_xid) KEY(third_xid) KEY(power_mw)
        KEY(power_error) KEY(temperature_error) KEY(refused_metric) KEY(refusal) KEY(driver)
        KEY(driven) KEY(costly)
        fprintf(stderr, "unknown scenario key: %s\n", pair);
        abort();
    }
}

nvmlReturn_t nvmlInitWithFlags(unsigned flags) {
    if (sessions == 0) {
        scenario_path = getenv("NVML_SCENARIO") ?: "/var/spool/nvml.scenario";
        FILE *file = fopen(scenario_path, "r");
        if (!file) return NVML_ERROR_DRIVER_NOT_LOADED;
        char line[1024];
        for (device_count = 0; device_count < MOST_DEVICES && fgets(line, sizeof line, file);)
            parse(line, &devices[device_count++]);
        fclose(file);
        snprintf(pids_path, sizeof pids_path, "%s.pids", scenario_path);
        started = now();
    }
    sessions++;
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlShutdown(void) { return sessions ? (sessions--, NVML_SUCCESS) : NVML_ERROR_UNINITIALIZED; }
const char *nvmlErrorString(nvmlReturn_t result) { return "stand-in error"; }

nvmlReturn_t nvmlSystemGetDriverVersion(char *version, unsigned length) {
    snprintf(version, length, "0.0 (simulated)");
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetCount(unsigned *count) {
    *count = 0;
    for (int i = 0; i < device_count; i++) *count += !is_instance(&devices[i]);
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex(unsigned index, nvmlDevice_t *device) {
    for (*device = devices; *device < devices + device_count; ++*device)
        if (!is_instance(*device) && index-- == 0)
            return (*device)->lost_after < 0 ? NVML_ERROR_GPU_IS_LOST : NVML_SUCCESS;
    return NVML_ERROR_INVALID_ARGUMENT;
}

/* A query: fails as a sick device would, then as an unsupported one, else runs its body. */
#define QUERY(name, parameters, supported, ...)                       \
    nvmlReturn_t name parameters {                                    \
        if (!sessions) return NVML_ERROR_UNINITIALIZED;               \
        burn(d, #name);                                               \
        if (past(d->hang_after)) sleep(3600);                         \
        if (past(d->lost_after)) return NVML_ERROR_GPU_IS_LOST;       \
        if (!(supported)) return NVML_ERROR_NOT_SUPPORTED;            \
        __VA_ARGS__;                                                  \
        return NVML_SUCCESS;                                          \
    }
#define BOARD (!is_instance(d))
#define WHOLE (BOARD && !nth_instance(d, 0))
#define NUMBER(name, supported, value) \
    QUERY(nvmlDeviceGet##name, (nvmlDevice_t d, unsigned *out), supported, *out = (value))

static double joules(nvmlDevice_t d, double t) {
    return d->watts * t + d->swing * (1 - cos(t)) + total(work_of(d), WATTS, t);
}

NUMBER(MinorNumber, BOARD, d->minor)
QUERY(nvmlDeviceGetPowerUsage, (nvmlDevice_t d, unsigned *out), BOARD,
      if (d->power_error) return d->power_error;
      *out = d->power_mw ?: 1000 * (d->watts + d->swing * sin(now()) + rate_now(d, WATTS)))
NUMBER(EnforcedPowerLimit, BOARD, 600000)
NUMBER(PowerManagementDefaultLimit, BOARD, 700000)
NUMBER(PcieReplayCounter, BOARD, 3)
NUMBER(MaxPcieLinkGeneration, BOARD, d->hopper ? 5 : 4)
NUMBER(MaxPcieLinkWidth, BOARD, 16)
NUMBER(MaxMigDeviceCount, BOARD, 7)
NUMBER(GpuInstanceId, !BOARD, d->instance)
NUMBER(ComputeInstanceId, !BOARD, 0)

QUERY(nvmlDeviceGetUUID, (nvmlDevice_t d, char *out, unsigned length), 1,
      snprintf(out, length, "%s", d->uuid))
QUERY(nvmlDeviceGetName, (nvmlDevice_t d, char *out, unsigned length), 1,
      snprintf(out, length, BOARD ? "Simulated %s" : "Simulated %s MIG %dg.10gb",
               d->hopper ? "H100" : "A100", (int)d->slices))
QUERY(nvmlDeviceGetPciInfo, (nvmlDevice_t d, nvmlPciInfo_t *out), BOARD,
      snprintf(out->busId, sizeof out->busId, "00000000:%02x:00.0", 0x1a + (int)(d - devices)))
QUERY(nvmlDeviceGetPowerManagementLimitConstraints, (nvmlDevice_t d, unsigned *least, unsigned *most),
      BOARD, *least = 200000, *most = 750000)
QUERY(nvmlDeviceGetTotalEnergyConsumption, (nvmlDevice_t d, unsigned long long *out), BOARD,
      *out = 1000 * (joules(d, now()) - past(d->reset_after) * joules(d, started + d->reset_after)))
QUERY(nvmlDeviceGetTemperature, (nvmlDevice_t d, nvmlTemperatureSensors_t sensor, unsigned *out),
      BOARD, if (d->temperature_error) return d->temperature_error; *out = 35 + d->busy / 3)
QUERY(nvmlDeviceGetTemperatureV, (nvmlDevice_t d, nvmlTemperature_t *out), BOARD,
      out->temperature = 35 + d->busy / 3)
QUERY(nvmlDeviceGetClockInfo, (nvmlDevice_t d, nvmlClockType_t clock, unsigned *out), BOARD,
      *out = clock == NVML_CLOCK_SM ? 1980 : 2619)
QUERY(nvmlDeviceGetCurrentClocksEventReasons, (nvmlDevice_t d, unsigned long long *out), BOARD,
      if (d->old_driver) return NVML_ERROR_FUNCTION_NOT_FOUND; *out = d->reasons)
QUERY(nvmlDeviceGetCurrentClocksThrottleReasons, (nvmlDevice_t d, unsigned long long *out), BOARD,
      *out = d->reasons)
QUERY(nvmlDeviceGetUtilizationRates, (nvmlDevice_t d, nvmlUtilization_t *out), WHOLE,
      out->gpu = busy_percent(d);
      out->memory = d->busy * (d->driven ? work_of(d).rates[DRAM] : 0.5))
QUERY(nvmlDeviceGetPcieThroughput, (nvmlDevice_t d, nvmlPcieUtilCounter_t way, unsigned *out), BOARD,
      *out = way == NVML_PCIE_UTIL_TX_BYTES ? 1000 : 2000)
QUERY(nvmlDeviceGetRemappedRows,
      (nvmlDevice_t d, unsigned *correctable, unsigned *uncorrectable, unsigned *pending, unsigned *failed),
      WHOLE, *correctable = 2, *uncorrectable = d->bad_rows, *pending = 1, *failed = 0)
QUERY(nvmlDeviceGetMigMode, (nvmlDevice_t d, unsigned *current, unsigned *pending), BOARD,
      *current = *pending = !WHOLE)
QUERY(nvmlDeviceGetMigDeviceHandleByIndex, (nvmlDevice_t d, unsigned index, nvmlDevice_t *out), BOARD,
      if (!(*out = nth_instance(d, index))) return NVML_ERROR_NOT_FOUND)
QUERY(nvmlDeviceGetAttributes, (nvmlDevice_t d, nvmlDeviceAttributes_t *out), !BOARD,
      out->gpuInstanceSliceCount = out->computeInstanceSliceCount = d->slices)
QUERY(nvmlDeviceGetNvLinkState, (nvmlDevice_t d, unsigned link, nvmlEnableState_t *out),
      WHOLE && link < 12, *out = NVML_FEATURE_ENABLED)

static unsigned list_processes(nvmlDevice_t d, nvmlProcessInfo_t *out, unsigned room, double *mib) {
    unsigned count = 0, device, pid, size;
    FILE *file = fopen(pids_path, "r");
    while (file && fscanf(file, "%u %u %u", &device, &pid, &size) == 3) {
        if (devices + device != d || getpgid(pid) < 0) continue;
        if (count < room) { /* Early 535 drivers end each entry with 8 more bytes. */
            size_t entry_bytes = sizeof *out + (d->driver == 535 ? 8 : 0);
            nvmlProcessInfo_t *entry = memset((char *)out + count * entry_bytes, 0, entry_bytes);
            *entry = (nvmlProcessInfo_t){pid, size * MIB, ~0u, ~0u};
        }
        count++, *mib += size;
    }
    if (file) fclose(file);
    struct work work = work_of(d);
    if (work.pid && getpgid(work.pid) >= 0) {
        if (count < room) out[count] = (nvmlProcessInfo_t){work.pid, work.mib * MIB, ~0u, ~0u};
        count++, *mib += work.mib;
    }
    return count;
}

static unsigned long long used_bytes(nvmlDevice_t d) {
    double mib = d->memory_mib;
    list_processes(d, NULL, 0, &mib);
    return mib * MIB;
}

static unsigned long long total_bytes(nvmlDevice_t d) { return (BOARD ? 81559 : 9984 * d->slices) * MIB; }

QUERY(nvmlDeviceGetComputeRunningProcesses_v2, (nvmlDevice_t d, unsigned *count, nvmlProcessInfo_t *out), 1,
      unsigned room = *count; double mib = 0;
      if ((*count = list_processes(d, out, room, &mib)) > room) return NVML_ERROR_INSUFFICIENT_SIZE)
QUERY(nvmlDeviceGetComputeRunningProcesses, (nvmlDevice_t d, unsigned *count, nvmlProcessInfo_t *out), 1,
      if (d->driver == 470) return NVML_ERROR_FUNCTION_NOT_FOUND;
      return nvmlDeviceGetComputeRunningProcesses_v2(d, count, out))
QUERY(nvmlDeviceGetMemoryInfo, (nvmlDevice_t d, nvmlMemory_t *out), 1,
      out->total = total_bytes(d), out->used = used_bytes(d) + 479 * MIB,
      out->free = out->total - out->used)
QUERY(nvmlDeviceGetMemoryInfo_v2, (nvmlDevice_t d, nvmlMemory_v2_t *out), 1,
      if (d->old_driver) return NVML_ERROR_FUNCTION_NOT_FOUND;
      if (out->version != nvmlMemory_v2) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
      out->total = total_bytes(d), out->reserved = 479 * MIB, out->used = used_bytes(d),
      out->free = out->total - out->used - out->reserved)

static void field_value(nvmlDevice_t d, nvmlFieldValue_t *field) {
    field->nvmlReturn = NVML_SUCCESS;
    field->valueType = NVML_VALUE_TYPE_UNSIGNED_INT;
    switch (field->fieldId) {
    case NVML_FI_DEV_MEMORY_TEMP: field->value.uiVal = 40 + d->busy / 4; break;
    case NVML_FI_DEV_NVLINK_LINK_COUNT: field->value.uiVal = 12; break;
    case NVML_FI_DEV_NVLINK_SPEED_MBPS_COMMON: field->value.uiVal = 25000; break;
    case NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX:
    case NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX: /* 1 GiB/s each way over all links */
        field->valueType = NVML_VALUE_TYPE_UNSIGNED_LONG_LONG;
        field->value.ullVal = now() * MIB / (field->scopeId == ~0u ? 1 : 12);
        break;
    default: field->nvmlReturn = NVML_ERROR_NOT_SUPPORTED;
    }
}

QUERY(nvmlDeviceGetFieldValues, (nvmlDevice_t d, int count, nvmlFieldValue_t *fields), BOARD,
      while (count--) field_value(d, fields++))

QUERY(nvmlGpmQueryDeviceSupport, (nvmlDevice_t d, nvmlGpmSupport_t *out), BOARD,
      out->isSupportedDevice = d->hopper)
QUERY(nvmlGpmSampleGet, (nvmlDevice_t d, nvmlGpmSample_t sample), BOARD && d->hopper,
      sample->work = work_of(d), sample->at = now(), sample->device = d)
QUERY(nvmlGpmMigSampleGet, (nvmlDevice_t d, unsigned instance, nvmlGpmSample_t sample), d->hopper,
      unsigned n = 0; sample->at = now();
      while ((sample->device = nth_instance(d, n++)) && sample->device->instance != instance);
      if (!sample->device) return NVML_ERROR_INVALID_ARGUMENT)

nvmlReturn_t nvmlGpmSampleAlloc(nvmlGpmSample_t *sample) {
    return (*sample = calloc(1, sizeof **sample)) ? NVML_SUCCESS : NVML_ERROR_MEMORY;
}
nvmlReturn_t nvmlGpmSampleFree(nvmlGpmSample_t sample) { return free(sample), NVML_SUCCESS; }

/* Each metric is its own multiple of `busy`, so that a mixed-up id shows. */
static double gpm_factor(unsigned metric) {
    switch (metric) {
    case NVML_GPM_METRIC_GRAPHICS_UTIL: return 1;
    case NVML_GPM_METRIC_SM_UTIL: return 0.8;
    case NVML_GPM_METRIC_SM_OCCUPANCY: return 0.3;
    case NVML_GPM_METRIC_ANY_TENSOR_UTIL: return 0.5;
    case NVML_GPM_METRIC_DFMA_TENSOR_UTIL: return 0.01;
    case NVML_GPM_METRIC_HMMA_TENSOR_UTIL: return 0.44;
    case NVML_GPM_METRIC_DMMA_TENSOR_UTIL: return 0.02;
    case NVML_GPM_METRIC_IMMA_TENSOR_UTIL: return 0.03;
    case NVML_GPM_METRIC_DRAM_BW_UTIL: return 0.4;
    case NVML_GPM_METRIC_FP64_UTIL: return 0.04;
    case NVML_GPM_METRIC_FP32_UTIL: return 0.05;
    case NVML_GPM_METRIC_FP16_UTIL: return 0.06;
    case NVML_GPM_METRIC_PCIE_TX_PER_SEC: return 2;
    case NVML_GPM_METRIC_PCIE_RX_PER_SEC: return 3;
    case NVML_GPM_METRIC_NVLINK_TOTAL_RX_PER_SEC: return 10;
    case NVML_GPM_METRIC_NVLINK_TOTAL_TX_PER_SEC: return 20;
    default: return NAN;
    }
}

static double mean_percent(nvmlGpmMetricsGet_t *get, int rate) {
    nvmlGpmSample_t a = get->sample1, b = get->sample2;
    return 100 * (total(b->work, rate, b->at) - total(a->work, rate, a->at)) / (b->at - a->at);
}

static double gpm_value(nvmlGpmMetricsGet_t *get, unsigned metric) {
    nvmlDevice_t d = get->sample2->device;
    if (!d->driven) return d->busy * gpm_factor(metric);
    switch (metric) {
    case NVML_GPM_METRIC_GRAPHICS_UTIL: return mean_percent(get, BUSY);
    case NVML_GPM_METRIC_SM_UTIL: return mean_percent(get, SM);
    case NVML_GPM_METRIC_ANY_TENSOR_UTIL: return mean_percent(get, TENSOR);
    case NVML_GPM_METRIC_FP64_UTIL: return mean_percent(get, FP64);
    case NVML_GPM_METRIC_DRAM_BW_UTIL: return mean_percent(get, DRAM);
    default: return NAN;
    }
}

nvmlReturn_t nvmlGpmMetricsGet(nvmlGpmMetricsGet_t *get) {
    if (get->version != NVML_GPM_METRICS_GET_VERSION) return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;
    if (!get->sample1->at || get->sample2->at - get->sample1->at <= 0.1) return NVML_ERROR_INVALID_ARGUMENT;
    burn(get->sample2->device, __func__);
    for (nvmlGpmMetric_t *m = get->metrics; m < get->metrics + get->numMetrics; m++) {
        if (m->metricId == get->sample2->device->refused_metric) return get->sample2->device->refusal;
        m->value = gpm_value(get, m->metricId);
        m->nvmlReturn = isnan(m->value) ? NVML_ERROR_NOT_SUPPORTED : NVML_SUCCESS;
    }
    return NVML_SUCCESS;
}

nvmlReturn_t nvmlEventSetCreate(nvmlEventSet_t *set) { return *set = (nvmlEventSet_t)devices, NVML_SUCCESS; }
nvmlReturn_t nvmlEventSetFree(nvmlEventSet_t set) { return NVML_SUCCESS; }
QUERY(nvmlDeviceRegisterEvents, (nvmlDevice_t d, unsigned long long types, nvmlEventSet_t set), BOARD,
      d->xid_wanted = (types & nvmlEventTypeXidCriticalError) != 0)

nvmlReturn_t nvmlEventSetWait(nvmlEventSet_t set, nvmlEventData_t *event, unsigned timeout_ms) {
    burn(devices, __func__);
    for (nvmlDevice_t d = devices; d < devices + device_count; d++) {
        if (!d->xid_wanted || !past(d->xid_after) || !d->xid) continue;
        *event = (nvmlEventData_t){d, nvmlEventTypeXidCriticalError, d->xid, ~0u, ~0u};
        d->xid = d->then_xid, d->then_xid = d->third_xid, d->third_xid = 0;
        return NVML_SUCCESS;
    }
    return NVML_ERROR_TIMEOUT;
}
