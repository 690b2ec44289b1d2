"""Stand-ins for what needs a GPU: NVIDIA's driver library, dcgmi and dcgm-exporter."""

import math
import subprocess
from importlib.metadata import files
from pathlib import Path

DCGMI, EXPORTER = (Path(__file__).with_name(name) for name in ("dcgmi.py", "exporter.py"))
DRIVEN_GPU = Path(__file__).with_name("driven_gpu.py")


def build_nvml(directory):
    """Compile libnvidia-ml.so.1 into `directory`, against NVIDIA's own header."""
    header = next(file for file in files("nvidia-nvml-dev") if file.name == "nvml.h").locate()
    flags = ["-shared", "-fPIC", "-O2", "-Wall", "-Werror", "-Wl,-soname,libnvidia-ml.so.1"]
    source, library = Path(__file__).with_name("nvml.c"), directory / "libnvidia-ml.so.1"
    subprocess.run(["gcc", *flags, f"-I{header.parent}", source, "-o", library, "-lm"], check=True)
    return directory


def scenario(*devices):
    """A scenario file's text, from a dict of nvml.c's keys for each device."""
    lines = []
    for index, device in enumerate(devices):
        pairs = [f"{key}={value}" for key, value in device.items() if key != "uuid"]
        lines.append(" ".join([device.get("uuid", f"GPU-{index}"), *pairs]) + "\n")
    return "".join(lines)


def true_joules(device, start, end):
    """What a board used between two readings of the monotonic clock."""
    swing = device.get("swing", 0) * (math.cos(start) - math.cos(end))
    return device.get("watts", 70) * (end - start) + swing
