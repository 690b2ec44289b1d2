"""Print docs/fields.md from the tables of fields. `make docs` runs this."""

from kempnerpulse.core.metrics import gpu as fields
from kempnerpulse.sources.gpu.nvidia.dcgm_names import RAW_FIELDS

ACTIVITY = "Volta on with DCGM; Hopper on with NVML"
# For each field: the call that NVML answers it with, and the GPUs that have it.
NVIDIA = {
    fields.SM: ("GPM 2", ACTIVITY),
    fields.OCCUPANCY: ("GPM 3", ACTIVITY),
    fields.TENSOR: ("GPM 5", ACTIVITY),
    fields.TENSOR_HMMA: ("GPM 7", ACTIVITY),
    fields.TENSOR_IMMA: ("GPM 9", ACTIVITY),
    fields.TENSOR_DFMA: ("GPM 6", ACTIVITY),
    fields.TENSOR_DMMA: ("GPM 8", "Hopper on"),
    fields.TENSOR_QMMA: ("", "none"),
    fields.FP64: ("GPM 11", ACTIVITY),
    fields.FP32: ("GPM 12", ACTIVITY),
    fields.FP16: ("GPM 13", ACTIVITY),
    fields.ENGINE: ("GPM 1", ACTIVITY),
    fields.DRAM: ("GPM 10", ACTIVITY),
    fields.MEMORY_BUSY: ("UtilizationRates", "all, without MIG"),
    fields.PCIE_TX: ("GPM 20, else PcieThroughput", "Maxwell on"),
    fields.PCIE_RX: ("GPM 21, else PcieThroughput", "Maxwell on"),
    fields.PCIE_REPLAYS: ("PcieReplayCounter", "Kepler on"),
    fields.NVLINK: ("GPM 60 + 61, else fields 138 + 139", "NVLink boards"),
    fields.POWER: ("PowerUsage", "all"),
    fields.ENERGY: ("TotalEnergyConsumption", "Volta on"),
    fields.POWER_LIMIT: ("EnforcedPowerLimit", "Kepler on"),
    fields.DEFAULT_POWER_LIMIT: ("PowerManagementDefaultLimit", "Kepler on"),
    fields.TEMPERATURE: ("Temperature", "all"),
    fields.MEMORY_TEMPERATURE: ("field 82", "HBM boards"),
    fields.SM_CLOCK: ("ClockInfo", "all"),
    fields.MEMORY_CLOCK: ("ClockInfo", "all"),
    fields.MEMORY_USED: ("MemoryInfo", "all"),
    fields.MEMORY_FREE: ("MemoryInfo", "all"),
    fields.MEMORY_RESERVED: ("MemoryInfo", "driver 510 on"),
    fields.MEMORY_TOTAL: ("MemoryInfo", "all"),
    fields.BUSY: ("UtilizationRates", "all, without MIG"),
    fields.XIDS: ("Xid events", "all"),
    fields.UNCORRECTABLE_ROWS: ("RemappedRows", "Ampere on, without MIG"),
    fields.CORRECTABLE_ROWS: ("RemappedRows", "Ampere on, without MIG"),
    fields.REMAP_FAILURE: ("RemappedRows", "Ampere on, without MIG"),
    fields.CLOCK_EVENTS: ("CurrentClocksEventReasons", "all"),
    fields.XID_CODE: ("Xid events", "all"),
}

print("""\
# GPU fields

<!-- Written by `make docs` from kempnerpulse/core/metrics/gpu.py and NVIDIA's dcgm_names.py. -->

Each field is a dataset in the [job file](files.md) and, but for the last two, an attribute of
`CanonicalRecord`. Support is probed at run time; the last column is a guide. DCGM names drop
`DCGM_FI_`, and the second is the spelling from DCGM 4.6 on. NVML calls drop `nvmlDeviceGet`.
"Slice" marks what a MIG job sees of its own instance; the rest is the whole board's.

| Field | Unit | DCGM id, name, dmon column | NVML | MIG | GPUs |
|---|---|---|---|---|---|""")
for field in fields.STORED_FIELDS:
    dcgm = ""
    if (raw := RAW_FIELDS.get(field)) and raw.dcgm_id:
        names = " or ".join(name.removeprefix("DCGM_FI_") for name in raw.names)
        dcgm = f"{raw.dcgm_id}, {names}, {raw.dmon_columns[0]}"
    nvml, gpus = NVIDIA[field]
    scope = "slice" if field.per_instance else "board"
    print(f"| `{field.name}` | {field.unit} | {dcgm} | {nvml} | {scope} | {gpus} |")
print("""
- `gpu_memory_copy_engine_busy_time_fraction` is, despite its name, the share of time in which
  device memory was read or written. It says nothing of I/O.
- NVLink throughput is DCGM's 1011 + 1012 where both exist, which include packet headers; else 449.
- DCGM gives only the latest Xid code, so its count is of changes to a new code: a lower bound.
- `gpu_board_total_energy_joules` never falls. After a driver reload it carries on from its last
  value, with the interval of the reset taken from the power readings.
- A missing total of memory is used + free + reserved, and a fraction is clamped to between 0 and 1.
- NVML's and DCGM's codes for "no value" become missing values, as does a memory at 0 °C from NVML.
- The bits of `clock_event_reasons` are NVML's.""")
