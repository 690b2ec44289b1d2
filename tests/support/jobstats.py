"""Jobstats' summaries, packed and unpacked without kpulse, and the real programs that read them."""

import base64
import gzip
import json
import re

READERS = "reportseff==2.10.3", "job-defense-shield==1.3.4"
SHIELD_CONFIG = """\
jobstats-module-path: /nonexistent
jobstats-config-path: /nonexistent
violation-logs-path: .
email-files-path: .
email-domain-name: "@example.org"
sender: kpulse@example.org
reply-to: kpulse@example.org
greeting-method: basic
workday-method: always
report-emails: []
zero-util-gpu-hours-1:
  cluster: lab
  partitions: [gpu]
  min_run_time: 0
  gpu_hours_threshold_user: 0
  gpu_hours_threshold_admin: 0
low-gpu-efficiency-1:
  cluster: lab
  partitions: [gpu]
  eff_thres_pct: 99
  eff_target_pct: 99
  absolute_thres_hours: 0
  proportion_thres_pct: 0
  num_top_users: 5
  min_run_time: 0
"""


def pack(value):
    return "JS1:" + base64.b64encode(gzip.compress(json.dumps(value).encode())).decode()


def unpack(text):
    return json.loads(gzip.decompress(base64.b64decode(text.removeprefix("JS1:"))))


def numbers_in(line):
    return [float(number) for number in re.findall(r"(?<![\w.])\d+(?:\.\d+)?", line)]
