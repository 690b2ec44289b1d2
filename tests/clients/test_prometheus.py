"""Real promtool, node_exporter and Prometheus, inside the test cluster's network."""

import json

from tests.support import eventually
from tests.support.cluster.jobs import python

SERVER = """\
global: {scrape_interval: 1s}
rule_files: [rules.yml]
scrape_configs: [{job_name: node, static_configs: [{targets: ["127.0.0.1:9100"]}]}]
"""
RULE_TEST = """\
rule_files: [rules.yml]
tests:
  - interval: 1m
    input_series:
      - {series: kpulse_metrics_timestamp_seconds, values: "0+60x30 1800x60"}
      - {series: 'kpulse_job_idle_seconds{job_id="7",user="ada"}', values: "0+60x90"}
      - {series: 'kpulse_job_gpus{job_id="7",user="ada"}', values: "1x90"}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 30m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 80m
        exp_samples:
          - {labels: '{alertname="KpulseMetricsStale"}', value: 1}
          - {labels: '{alertname="KpulseJobIdle"}', value: 1}
"""


def test_prometheus_returns_a_running_jobs_gpu_figure(lab):
    lab.configure("[sampler]\nlive_interval_seconds = 2\n")
    job = lab.submit("sleep 200", "-w n1 --gres=gpu:1")
    eventually(lambda: [row["gpu_busy_fraction"] for row in lab.json("top")] == [0.1])
    (lab.work / "prometheus.yml").write_text(SERVER)
    (lab.work / "rule-test.yml").write_text(RULE_TEST)
    lab.sh("""
        mkdir text
        kpulse sync
        kpulse metrics -o text/kpulse.prom
        kpulse metrics --rules -o rules.yml
        promtool check metrics <text/kpulse.prom
        promtool check rules rules.yml
        promtool test rules rule-test.yml""")
    only_files = (
        "--collector.disable-defaults --collector.textfile --collector.textfile.directory=text"
    )
    node = "prometheus-node-exporter --web.listen-address=127.0.0.1:9100"
    lab.serve(
        "exporter",
        f"cd {lab.work}; exec {node} {only_files}",
    )
    storage = "--config.file=prometheus.yml --storage.tsdb.path=tsdb"
    lab.serve(
        "prometheus",
        f"cd {lab.work}; exec prometheus --web.listen-address=127.0.0.1:9090 {storage}",
    )

    def query(text):
        url = f"http://127.0.0.1:9090/api/v1/query?query={text}"
        done = lab.run(
            python(f"import urllib.request as r; print(r.urlopen({url!r}).read().decode())")
        )
        return json.loads(done.stdout)["data"]["result"] if done.stdout else []

    (found,) = eventually(lambda: query("kpulse_job_gpu_busy_ratio"))
    assert (found["metric"]["job_id"], found["metric"]["simulated"]) == (job, "true")
    assert float(found["value"][1]) == 0.1
    assert [one["value"][1] for one in query("node_textfile_scrape_error")] == ["0"]
    assert [one["value"][1] for one in query("kpulse_source_up")] == ["1"] * 4
