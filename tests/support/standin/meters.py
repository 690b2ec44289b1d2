"""Stand-ins for the sysfs of simulated nodes that have a meter of their own."""

import time
from contextlib import contextmanager

from .amd import put
from .repeating import repeating

# What ipmitool 1.8 and FreeIPMI 1.6 print, by the format strings in their sources.
IPMITOOL = """
    Instantaneous power reading:              {watts:>8} Watts
    Minimum during sampling period:                 12 Watts
    Maximum during sampling period:               9999 Watts
    Average power reading over sample period:       77 Watts
    Power reading state is:                   activated
"""
FREEIPMI = """Current Power                        : {watts} Watts
Minimum Power over sampling duration : 12 watts
Average Power over sampling duration : 77 watts
Power Measurement                    : Active
"""
GRACE_HOPPER = {"Module": 500, "Grace": 120, "CPU": 80, "SysIO": 10}


def add_acpi_meter(root, watts, oem_info=None, subdirectory=""):
    directory = root / f"class/hwmon/hwmon{len(list(root.glob('class/hwmon/*')))}" / subdirectory
    put(directory / "name", "power_meter")
    put(directory / "power1_average", round(watts * 1e6))
    put(directory / "power1_average_interval", 1000)
    if oem_info:
        put(directory / "power1_oem_info", oem_info)


def add_pci_device(root, bus, pci_class="0x030200", vendor="0x10de"):
    put(root / f"bus/pci/devices/0000:{bus:02x}:00.0/class", pci_class)
    put(root / f"bus/pci/devices/0000:{bus:02x}:00.0/vendor", vendor)


def write_cray(root, watts, seconds):
    """Counters that have run for so long. `watts` goes by the prefix of each one's files."""
    for prefix, own in watts.items():
        stamp = f"{round(time.time() * 1e6)} us"
        put(root / f"cray/pm_counters/{prefix}power", f"{own} W {stamp}")
        put(root / f"cray/pm_counters/{prefix}energy", f"{int(own * (1e6 + seconds))} J {stamp}")


@contextmanager
def cray_running(root, watts):
    """Keep the counters up to date."""
    began = time.monotonic()
    with repeating(lambda: write_cray(root, watts, time.monotonic() - began), 0.02):
        yield
