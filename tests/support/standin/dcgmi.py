#!/usr/bin/env python3
"""A stand-in `dcgmi` that prints the real formats, for the GPUs of the NVML scenario.

DCGM numbers them in reverse, so only a join by UUID finds the right one. Words in SCENARIO.dcgm
make it misbehave: no-nvlink, no-profiling, die, hang. Each dmon is logged in SCENARIO.dmons, and
holds a file in SCENARIO.groups that, as with the real one, only SIGINT removes.
"""

import os
import sys
import time
from itertools import count
from pathlib import Path

SCENARIO = Path(os.environ.get("NVML_SCENARIO", "/var/spool/nvml.scenario"))
NAMES = {155: "POWER", 156: "TOTEC", 203: "GPUTL", 230: "XIDER", 1001: "GRACT", 1002: "SMACT"}
NAMES |= {1004: "TENSO", 1005: "DRAMA", 1006: "FP64A", 1011: "NVLTX", 1012: "NVLRX"}
ACTIVITY = {1001: 1, 1002: 0.7, 1004: 0.2, 1005: 0.3, 1006: 0}


def entities():
    lines = [line.split() for line in SCENARIO.read_text().splitlines()]
    devices = [{"uuid": uuid, **dict(pair.split("=") for pair in pairs)} for uuid, *pairs in lines]
    boards = [d for d in reversed(devices) if "slices" not in d]
    instances = [d | {"board": devices[int(d["parent"])]} for d in devices if "slices" in d]
    return boards, instances


def discovery(flag):
    boards, instances = entities()
    rule = "+--------+" + "-" * 70 + "+"
    print(f"{len(boards)} GPUs found.\n{rule}" if flag == "-l" else "| Instance Hierarchy |")
    for gpu, board in enumerate(boards):
        if flag == "-l":
            print(f"| {gpu:<6} | {'Name: Simulated A100':68} |")
            print(f"|        | {'Device UUID: ' + board['uuid']:68} |\n{rule}")
        elif any(instance["board"] is board for instance in instances):
            print(f"| GPU {gpu:<13} | GPU {board['uuid']} (EntityID: {gpu}) |")
        for entity, instance in enumerate(instances):
            if flag == "-c" and instance["board"] is board:
                place = f"{gpu}/{instance['instance']}"
                print(f"| -> I {place:12} | GPU Instance (EntityID: {entity}) |")
                print(f"|    -> CI {place}/0 | Compute Instance (EntityID: {entity}) |")


def cell(field, device, tick):
    busy = float(device.get("busy", 0))
    if field in ACTIVITY:
        return "N/A" if tick == 0 else f"{ACTIVITY[field] * busy / 100:.3f}"
    if "slices" not in device and field in (155, 203):
        return f"{float(device.get('watts', 70)):.3f}" if field == 155 else f"{busy:.0f}"
    return "0" if field == 230 else "" if field == 1012 else "N/A"


def dmon(options):
    faults = Path(f"{SCENARIO}.dcgm")
    faults = faults.read_text().split() if faults.exists() else []
    fields, wanted = [int(f) for f in options["-e"].split(",")], options["-i"].split(",")
    header = "#Entity   " + "".join(f"{NAMES.get(f, f'F{f}'):12}" for f in fields) + "\nID"
    print(header, flush=True)
    if len(wanted) > 64:
        sys.exit("Error: Cannot add entities to the group: Max limit reached for the object")
    if ("no-nvlink" in faults and 1011 in fields) or ("no-profiling" in faults and 1001 in fields):
        sys.exit("Error setting watches. Result: -6: Feature not supported")
    with open(f"{SCENARIO}.dmons", "a") as log:
        print(os.getpid(), file=log)
    (group := Path(f"{SCENARIO}.groups", str(os.getpid()))).parent.mkdir(exist_ok=True)
    group.touch()
    try:
        for tick in count():
            if tick == 3 and "die" in faults:
                raise SystemExit("Error: Host engine connection invalid/disconnected")
            time.sleep(3600 if tick == 3 and "hang" in faults else 0)
            for kind, _, number in (entity.partition(":") for entity in reversed(wanted)):
                device = entities()[kind == "i"][int(number)]
                name = f"{'GPU-I' if kind == 'i' else 'GPU'} {number}"
                print(f"{name:10}" + "".join(f"{cell(f, device, tick):12}" for f in fields))
            print(end=header + "\n" if tick % 14 == 13 else "", flush=True)
            time.sleep(int(options["-d"]) / 1000)
    except KeyboardInterrupt:
        print("dmon was stopped due to receiving a signal")
    finally:
        group.unlink()


if sys.argv[1] == "discovery":
    discovery(sys.argv[2])
else:
    dmon(dict(zip(sys.argv[2::2], sys.argv[3::2], strict=True)))
