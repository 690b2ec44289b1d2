"""Print docs/fields.md from the table of fields. `make docs` runs this."""

from kempnerpulse.core.metrics.gpu import STORED_FIELDS

print("""\
# GPU fields

<!-- Written by `make docs` from kempnerpulse/core/metrics/gpu.py. -->

Each field is a dataset in the [job file](files.md) and, but for the last two, an attribute of
`CanonicalRecord`. Support is probed at run time; the last column is a guide. DCGM names drop
`DCGM_FI_`, and the second is the spelling from DCGM 4.6 on. NVML calls drop `nvmlDeviceGet`.
"Slice" marks what a MIG job sees of its own instance; the rest is the whole board's.

| Field | Unit | DCGM id, name, dmon column | NVML | MIG | GPUs |
|---|---|---|---|---|---|""")
for field in STORED_FIELDS:
    dcgm = ""
    if (source := field.source) and source.id:
        names = " or ".join(name.removeprefix("DCGM_FI_") for name in source.names)
        dcgm = f"{source.id}, {names}, {source.dmon[0]}"
    scope = "slice" if field.per_instance else "board"
    print(f"| `{field.name}` | {field.unit} | {dcgm} | {field.nvml} | {scope} | {field.gpus} |")
print("""
- `gpu_memory_copy_engine_busy_time_fraction` is, despite its name, the share of time in which
  device memory was read or written. It says nothing of I/O.
- NVLink throughput is DCGM's 1011 + 1012 where both exist, which include packet headers; else 449.
- DCGM gives only the latest Xid code, so its count is of changes to a new code: a lower bound.
- `gpu_board_total_energy_joules` never falls. After a driver reload it carries on from its last
  value, with the interval of the reset taken from the power readings.
- A missing total of memory is used + free + reserved. DCGM's blank codes become missing values.""")
