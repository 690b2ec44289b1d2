"""The canonical record: one reading of one GPU, as the Python API and exports give it."""

from __future__ import annotations

from dataclasses import dataclass, fields

from .metrics.gpu import FIELDS
from .record_terms import LONGEST_POINT_MICROSECONDS, AggregationMode, Provenance, TranslateError


@dataclass(frozen=True)
class CanonicalRecord:
    """One reading of one GPU or MIG instance. Whatever the source did not give is None."""

    record_schema_version: int
    record_timestamp_monotonic_seconds: float
    record_timestamp_wallclock_unix_seconds: float
    record_aggregation_mode: AggregationMode
    record_window_microseconds: int
    record_freshness_microseconds: int
    record_provenance: Provenance
    record_hostname: str
    entity_gpu_index: int
    entity_gpu_uuid: str

    entity_mig_instance_index: int | None = None
    entity_process_id: int | None = None
    entity_process_command_line_truncated: str | None = None
    record_slurm_job_id: str | None = None
    record_slurm_step_id: str | None = None
    record_slurm_array_job_id: str | None = None
    record_slurm_array_task_id: str | None = None
    record_slurm_restart_count: int | None = None
    record_node_index_in_job: int | None = None
    record_mpi_rank: int | None = None
    record_capture_clock_offset_microseconds: int | None = None

    record_user_annotation_iteration_index: int | None = None
    record_user_annotation_phase_label: str | None = None
    record_user_annotation_step_count: int | None = None
    record_user_annotation_request_id: str | None = None
    record_user_annotation_token_count: int | None = None

    gpu_streaming_multiprocessor_active_cycle_fraction: float | None = None
    gpu_streaming_multiprocessor_warp_occupancy_fraction: float | None = None
    gpu_tensor_core_pipe_active_cycle_fraction: float | None = None
    gpu_tensor_core_half_precision_mma_active_cycle_fraction: float | None = None
    gpu_tensor_core_integer_mma_active_cycle_fraction: float | None = None
    gpu_tensor_core_double_precision_fma_active_cycle_fraction: float | None = None
    gpu_tensor_core_double_mma_active_cycle_fraction: float | None = None
    gpu_tensor_core_quarter_mma_active_cycle_fraction: float | None = None
    gpu_cuda_core_floating_point_64bit_pipe_active_cycle_fraction: float | None = None
    gpu_cuda_core_floating_point_32bit_pipe_active_cycle_fraction: float | None = None
    gpu_cuda_core_floating_point_16bit_pipe_active_cycle_fraction: float | None = None
    gpu_graphics_compute_engine_active_cycle_fraction: float | None = None
    gpu_dram_controller_active_cycle_fraction: float | None = None
    gpu_memory_copy_engine_busy_time_fraction: float | None = None
    gpu_pcie_transmit_throughput_bytes_per_second: float | None = None
    gpu_pcie_receive_throughput_bytes_per_second: float | None = None
    gpu_pcie_replay_count: int | None = None
    gpu_nvlink_aggregate_throughput_bytes_per_second: float | None = None
    gpu_board_power_draw_watts: float | None = None
    gpu_board_total_energy_joules: float | None = None
    gpu_board_enforced_power_limit_watts: float | None = None
    gpu_board_default_power_limit_watts: float | None = None
    gpu_die_temperature_celsius: float | None = None
    gpu_memory_die_temperature_celsius: float | None = None
    gpu_streaming_multiprocessor_clock_frequency_megahertz: float | None = None
    gpu_memory_clock_frequency_megahertz: float | None = None
    gpu_framebuffer_used_mebibytes: float | None = None
    gpu_framebuffer_free_mebibytes: float | None = None
    gpu_framebuffer_reserved_mebibytes: float | None = None
    gpu_framebuffer_total_mebibytes: float | None = None
    gpu_nvml_busy_time_fraction: float | None = None
    gpu_xid_error_count: int | None = None
    gpu_uncorrectable_remapped_row_count: int | None = None
    gpu_correctable_remapped_row_count: int | None = None
    gpu_row_remap_failure_flag: bool | None = None

    def validate(self) -> None:
        """Raise TranslateError if this record, taken alone, breaks a rule. None always passes."""
        for name, (least, most) in _BOUNDS.items():
            value = getattr(self, name)
            if value is None:
                continue
            if most is not None and not least <= value <= most:
                raise TranslateError(f"{name} must be from {least} to {most}, not {value}")
            if value < least:
                raise TranslateError(f"{name} must be at least {least}, not {value}")
        mode, window = self.record_aggregation_mode, self.record_window_microseconds
        if None not in (mode, window) and mode is not AggregationMode.for_window(window):
            raise TranslateError(
                f"record_window_microseconds of {window} contradicts {mode}: "
                f"a point reading spans at most {LONGEST_POINT_MICROSECONDS}, a window more"
            )


# The least and the most that each field may be. None is no limit.
_BOUNDS: dict[str, tuple[int, int | None]] = {
    "record_schema_version": (1, None),
    "record_window_microseconds": (0, None),
    "record_freshness_microseconds": (0, None),
    "record_slurm_restart_count": (0, None),
} | {
    field.name: (0, 1 if field.unit == "fraction" else None)
    for field in FIELDS
    if field.unit not in ("celsius", "flag")
}


def canonical_field_names() -> tuple[str, ...]:
    """The names of CanonicalRecord's fields, in order."""
    return tuple(field.name for field in fields(CanonicalRecord))
