"""A stand-in for the sysfs of simulated Instinct GPUs. amd_layouts.py lays its tables out."""

import json
import struct
import time
from contextlib import contextmanager

from tests.support import DATA

from .repeating import repeating

LAYOUTS = json.loads((DATA / "amd-layouts.json").read_text())
MI100, MI210, MI250X, MI300A, MI300X = 0x738C, 0x740F, 0x7408, 0x74A0, 0x74A1
GIB = 2**30


def table(revision, **values):
    """A table with these fields, by the kernel's names. The driver fills all else with ones."""
    if revision == 9:
        entries = b""
        for name, value in values.items():
            if name in LAYOUTS["ids"]:
                size, count = LAYOUTS["8"][name][1], 8 if name == "current_gfxclk" else 1
                code = 2 * (size.bit_length() - 1) << 20 | LAYOUTS["ids"][name][0] << 10 | count
                entries += struct.pack("<Q", code) + value.to_bytes(size, "little") * count
        known = len(values.keys() & LAYOUTS["ids"].keys())
        return struct.pack("<HBBi", 8 + len(entries), 1, 9, known) + entries
    layout = LAYOUTS[str(revision)]
    data = bytearray(b"\xff" * layout["size"][1])
    data[:4] = struct.pack("<HBB", len(data), 1, revision)
    for name in values.keys() & layout.keys():
        offset, size = layout[name]
        data[offset : offset + size] = values[name].to_bytes(size, "little")
    return bytes(data)


def put(path, content):
    """Replace a file in one step, as a reader of sysfs never sees half of one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    data = content if isinstance(content, bytes) else f"{content}\n".encode()
    path.with_suffix(".new").write_bytes(data)
    path.with_suffix(".new").rename(path)


def add_gpu(root, bus, model, minor, partition=0, metered=True):
    """Add a GPU to the sysfs under `root`, and return the directory of its PCI device."""
    nodes = root / "class/kfd/kfd/topology/nodes"
    put(nodes / "0/properties", "cpu_cores_count 64\nsimd_count 0")
    node = nodes / str(len(list(nodes.iterdir())))
    facts = {"simd_count": 440, "device_id": model, "location_id": bus << 8 | partition}
    facts |= {"domain": 0, "drm_render_minor": minor, "unique_id": 0xABC000 + bus}
    put(node / "properties", "\n".join(f"{name} {value}" for name, value in facts.items()))
    put(node / "gpu_id", 1000 + minor)
    device = root / f"bus/pci/devices/0000:{bus:02x}:00.0"
    files = {"vendor": "0x1002", "device": hex(model), "product_name": "simulated"}
    files |= {"mem_info_vram_total": 64 * GIB, "mem_info_vram_used": 16 * GIB}
    files["hwmon/hwmon3/power1_cap"] = 560_000_000 * metered
    if metered:
        files["hwmon/hwmon3/power1_average"] = 123_000_000
    for name, content in files.items():
        put(device / name, content)
    return device


@contextmanager
def running(loads, revision=3):
    """Keep tables up to date. `loads` gives each device's directory its busy percent and watts."""
    began = time.monotonic()

    def write():
        for device, (busy, watts) in loads.items():
            energy = round((1e6 + time.monotonic() - began) * watts * 65536)
            power = dict.fromkeys(("average_socket_power", "curr_socket_power"), watts)
            values = {"average_gfx_activity": busy, "energy_accumulator": energy} | power
            put(device / "gpu_metrics", table(revision, **values))

    with repeating(write, 0.01):
        yield
