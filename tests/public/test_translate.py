from dataclasses import replace

import pytest

from kempnerpulse.core.metrics.gpu import FIELDS
from kempnerpulse.reader import BackendKind, RawRecord
from kempnerpulse.translate import (
    AggregationMode,
    Provenance,
    TranslateError,
    canonical_field_names,
    make_translator,
)


def raw(entity="0", **fields):
    named = {
        k if k[0].islower() or k in ("UUID", "GPU_I_ID") else f"DCGM_FI_{k}": v
        for k, v in fields.items()
    }
    return RawRecord(1.0, 2.0, entity, named, "dcgmi", "4.6")


def translate(entity="0", **fields):
    return make_translator(BackendKind.DCGMI).translate(raw(entity, **fields))


def test_the_schema_and_the_table_agree():
    names = canonical_field_names()
    assert (len(names), names[0]) == (61, "record_schema_version")
    assert [n for n in names if n.startswith("gpu_")] == [field.name for field in FIELDS]


@pytest.mark.parametrize(
    "change",
    [
        {"record_schema_version": 0},
        {"record_window_microseconds": -1},
        {"record_window_microseconds": 200_001},
        {"record_aggregation_mode": AggregationMode.WINDOW, "record_window_microseconds": 200_000},
        {"record_freshness_microseconds": -1},
        {"record_slurm_restart_count": -1},
        {"gpu_nvml_busy_time_fraction": 1.01},
        {"gpu_dram_controller_active_cycle_fraction": float("nan")},
        {"gpu_board_power_draw_watts": -1},
        {"gpu_xid_error_count": -1},
        {"gpu_framebuffer_free_mebibytes": -1},
    ],
)
def test_validate_names_the_broken_field(change):
    with pytest.raises(TranslateError, match=list(change)[-1]):
        replace(translate(), **change).validate()


def test_validate_leaves_the_rest_alone():
    record = replace(
        translate(), gpu_die_temperature_celsius=-5, gpu_board_power_draw_watts=float("inf")
    )
    assert record.validate() is None


@pytest.mark.parametrize(
    ("fields", "name", "expected"),
    [
        ({"DEV_GPU_UTIL": 85}, "nvml_busy_time_fraction", 0.85),
        ({"DEV_GPU_UTIL_RATIO": 85}, "nvml_busy_time_fraction", 0.85),
        ({"DEV_GPU_UTIL": 2147483634}, "nvml_busy_time_fraction", None),
        ({"DEV_MEMORY_TEMP": 9.223372036854776e18}, "memory_die_temperature_celsius", None),
        ({"DEV_TOTAL_ENERGY_CONSUMPTION": 5e12}, "board_total_energy_joules", 5e9),
        ({"PROF_SM_ACTIVE": 1.294}, "streaming_multiprocessor_active_cycle_fraction", 1),
        (
            {"DEV_NVLINK_BANDWIDTH_TOTAL": 1000},
            "nvlink_aggregate_throughput_bytes_per_second",
            1.024e9,
        ),
        ({"DEV_NVLINK_BANDWIDTH_TOTAL": -3}, "nvlink_aggregate_throughput_bytes_per_second", 0),
        (
            {
                "PROF_NVLINK_TX_BYTES": 3e9,
                "PROF_NVLINK_RX_BYTES": 4e9,
                "DEV_NVLINK_BANDWIDTH_TOTAL": 1,
            },
            "nvlink_aggregate_throughput_bytes_per_second",
            7e9,
        ),
        (
            {"DEV_FB_USED": 1, "DEV_FB_FREE": 2, "DEV_FB_RESERVED": 4},
            "framebuffer_total_mebibytes",
            7,
        ),
        (
            {"DEV_FB_USED": 1, "DEV_FB_FREE": 2, "DEV_FB_RESERVED": 4, "DEV_FB_TOTAL": 6},
            "framebuffer_total_mebibytes",
            6,
        ),
        ({"DEV_ENFORCED_POWER_LIMIT": 600}, "board_enforced_power_limit_watts", 600),
        ({"DEV_ROW_REMAP_FAILURE": 2}, "row_remap_failure_flag", True),
        ({"DEV_POWER_USAGE": None, "NO_SUCH_FIELD": 1}, "board_power_draw_watts", None),
    ],
)
def test_units_and_blanks(fields, name, expected):
    assert getattr(translate(**fields), f"gpu_{name}") == pytest.approx(expected)


def test_xid_codes_are_counted_not_summed():
    translator = make_translator(BackendKind.DCGMI)
    ticks = [raw(DEV_XID_ERRORS=code) for code in (0, 79, 79, 48)] + [raw("1", DEV_XID_ERRORS=0)]
    assert [r.gpu_xid_error_count for r in translator.translate_tick(ticks)] == [0, 1, 1, 2, 0]


def test_identity_and_context():
    uuids = {0: "GPU-mapped"}
    translator = make_translator(
        BackendKind.PROMETHEUS,
        hostname="n1",
        gpu_uuid_by_index=uuids,
        slurm_metadata={"record_mpi_rank": 3},
    )
    uuids.clear()
    mapped, labelled, unknown = translator.translate_tick(
        [raw(), raw("SW 0"), raw(UUID="GPU-own", GPU_I_ID="8"), raw("5")]
    )
    assert [r.entity_gpu_uuid for r in (mapped, labelled, unknown)] == ["GPU-mapped", "GPU-own", ""]
    assert (labelled.entity_mig_instance_index, mapped.record_mpi_rank) == (8, 3)
    assert (mapped.record_provenance, mapped.record_window_microseconds) == (
        Provenance.PROMETHEUS,
        30_000_000,
    )
    assert translate(window_microseconds=1e6).record_aggregation_mode is AggregationMode.WINDOW
    with pytest.raises(TranslateError):
        translate(DEV_POWER_USAGE=-1)


@pytest.mark.parametrize(
    ("readings", "watts", "expected"),
    [
        ([1000, 1200, 50, 250], None, [1000, 1200, 1200, 1400]),
        ([1000, 1200, 50, 250], 200, [1000, 1200, 1400, 1600]),
        ([5e4, 0, 5e4 + 400], 200, [5e4, 5e4 + 200, 5e4 + 400]),
    ],
    ids=["reset", "reset with power", "one false zero"],
)
def test_energy_never_runs_backwards(readings, watts, expected):
    ticks = [
        replace(raw(DEV_TOTAL_ENERGY_CONSUMPTION=joules * 1000, DEV_POWER_USAGE=watts), timestamp=t)
        for t, joules in enumerate(readings)
    ]
    records = make_translator(BackendKind.DCGMI).translate_tick(ticks)
    assert [record.gpu_board_total_energy_joules for record in records] == pytest.approx(
        expected, abs=1e-3
    )
