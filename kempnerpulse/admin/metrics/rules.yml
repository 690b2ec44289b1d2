# Alerts on what `kpulse metrics` writes. Name this file under rule_files in prometheus.yml.
groups:
  - name: kpulse
    rules:
      # node_exporter serves an old file for ever, so only its own time shows that it is stale.
      - alert: KpulseMetricsStale
        expr: time() - kpulse_metrics_timestamp_seconds > 600 or absent(kpulse_metrics_timestamp_seconds)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "kpulse's metrics are old or missing. Look at kpulse-metrics.service."
      - alert: KpulseSourceDown
        expr: kpulse_source_up == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "kpulse cannot read the {{ $labels.source }}. Run `kpulse metrics` for the cause."
      - alert: KpulseSyncStale
        expr: time() - kpulse_sync_timestamp_seconds > 3 * 3600
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.slurm_cluster }} has not been synced for three hours. Run `kpulse sync`."
      - alert: KpulseLedgerDiffers
        expr: kpulse_differing_jobs > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The ledger differs from Slurm in {{ $value }} jobs. Run `kpulse verify`."
      - alert: KpulseNodesSilent
        expr: kpulse_silent_nodes > 0 or kpulse_undelivered_runs > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "Samples of some nodes do not reach the store. Run `kpulse doctor --cluster`."
      - alert: KpulseJobIdle
        expr: kpulse_job_idle_seconds > 3600 and kpulse_job_gpus > 0
        for: 5m
        labels:
          severity: info
        annotations:
          summary: "Job {{ $labels.job_id }} of {{ $labels.user }} has held idle GPUs for an hour."
