"""`python -m tests.support.amd_layouts HEADER`: write tests/data/amd-layouts.json.

HEADER is drivers/gpu/drm/amd/include/kgd_pp_interface.h of Debian's linux-source package. A C
compiler says where each field of its tables lies, so the stand-in owes nothing to kpulse's offsets.
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from . import DATA

FIELDS = """temperature_hotspot temperature_mem average_socket_power curr_socket_power
average_gfx_activity average_umc_activity energy_accumulator current_gfxclk current_uclk
pcie_replay_count_acc indep_throttle_status accumulation_counter gfx_activity_acc mem_activity_acc
prochot_residency_acc ppt_residency_acc socket_thm_residency_acc vr_thm_residency_acc
hbm_thm_residency_acc"""


def main(header):
    text = Path(header).read_text()
    source = ["#include <stdint.h>", "#include <stddef.h>", "#include <stdio.h>"]
    source += [f"typedef uint{bits}_t u{bits};" for bits in (8, 16, 32, 64)]
    source += re.findall(r"(?m)^#define (?:NUM|MAX)_\w+\s+\d+", text)
    wanted = r"struct (?:metrics_table_header|amdgpu_xcp_metrics\w*|gpu_metrics_v1_[3-8])"
    source += re.findall(rf"(?ms)^(?:{wanted}|enum amdgpu_metrics_attr_id) {{.*?^}};", text)
    prints = []
    for revision, body in re.findall(r"(?ms)^struct gpu_metrics_v1_([3-8]) {(.*?)^};", text):
        table = f"struct gpu_metrics_v1_{revision}"
        prints.append(f'printf("{revision} size 0 %zu\\n", sizeof({table}));')
        for name in FIELDS.split():
            if found := re.search(rf"\s{name}(\[)?[^\w]*?[;\w]*\]?;", body):
                size = f"sizeof((({table} *)0)->{name}{'[0]' if found[1] else ''})"
                prints.append(
                    f'printf("{revision} {name} %zu %zu\\n", offsetof({table}, {name}), {size});'
                )
    for name in FIELDS.split():
        if (constant := f"AMDGPU_METRICS_ATTR_ID_{name.upper()}") + "," in text:
            prints.append(f'printf("ids {name} %d 0\\n", {constant});')
    with tempfile.TemporaryDirectory() as scratch:
        program = "\n".join([*source, "int main(void) {", *prints, "}"])
        subprocess.run(
            ["gcc", "-xc", "-", "-o", f"{scratch}/a"], input=program.encode(), check=True
        )
        printed = subprocess.check_output([f"{scratch}/a"], text=True)
    layouts = {}
    for revision, name, *numbers in map(str.split, printed.splitlines()):
        layouts.setdefault(revision, {})[name] = list(map(int, numbers))
    lines = (f'"{revision}": {json.dumps(layout)}' for revision, layout in layouts.items())
    (DATA / "amd-layouts.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
