"""The site's settings: one TOML file, checked against the dataclasses below."""

from __future__ import annotations

import math
import os
import stat
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeVar

from .errors import KpulseError

SITE_FILE = "/etc/kpulse/config.toml"

T = TypeVar("T")
Weights = tuple[float, float, float, float]  # Of SM, tensor, DRAM and engine in Real Utilization.

WEIGHT_PRESETS: dict[str, Weights] = {
    "ai": (0.35, 0.35, 0.20, 0.10),
    "hpc": (0.45, 0.15, 0.25, 0.15),
    "mem": (0.35, 0.10, 0.40, 0.15),
}


def _key(default: T, check: Callable[[Any], T]) -> T:
    """Declare a key. `check` returns the value, or raises ValueError saying what it must be."""
    return field(default=default, metadata={"check": check})


def _number(least: float) -> Callable[[Any], float]:
    def check(value: Any) -> float:
        if type(value) not in (int, float) or not least <= value < math.inf:
            raise ValueError(f"a number of at least {least:g}")
        return float(value)

    return check


def _fraction(value: Any) -> float:
    if type(value) not in (int, float) or not 0 <= value <= 1:
        raise ValueError("a fraction from 0 to 1")
    return float(value)


def _names(value: Any) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(name, str) and name for name in value):
        raise ValueError('a list of names, such as ["gpu", "long"]')
    return tuple(value)


def _flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("true or false")
    return value


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value or not value.isprintable():
        raise ValueError("text in quotes")
    return value


def _path(value: Any) -> str:
    # Hooks, timers and users all start in different directories.
    if not os.path.isabs(_text(value)):
        raise ValueError("an absolute path")
    return os.path.normpath(str(value))


def _url(value: Any) -> str:
    if not _text(value).startswith(("http://", "https://")):
        raise ValueError("an address such as http://localhost:9400/metrics")
    return str(value)


def parse_weights(value: Any) -> Weights:
    """A preset's name, or four numbers, which are scaled to sum to 1."""
    with suppress(KeyError, TypeError, ValueError, ZeroDivisionError):
        if isinstance(value, str):
            return WEIGHT_PRESETS[value]
        sm, tensor, dram, engine = map(_number(0), value)
        total = sm + tensor + dram + engine
        return sm / total, tensor / total, dram / total, engine / total
    raise ValueError(f"{', '.join(WEIGHT_PRESETS)} or four numbers for SM, tensor, DRAM and engine")


@dataclass(frozen=True)
class GpuSettings:
    dcgm: bool = _key(False, _flag)
    dcgmi: str = _key("dcgmi", _path)
    exporter_url: str | None = _key(None, _url)
    exporter_timeout_seconds: float = _key(2.0, _number(0.1))
    weights: Weights = _key(WEIGHT_PRESETS["ai"], parse_weights)


@dataclass(frozen=True)
class SamplerSettings:
    interval_seconds: float = _key(1.0, _number(0.1))
    late_interval_seconds: float = _key(10.0, _number(0.1))
    late_after_seconds: float = _key(600.0, _number(0))
    live_interval_seconds: float = _key(45.0, _number(0))
    overhead_budget_fraction: float = _key(0.02, _fraction)
    only_partitions: tuple[str, ...] = _key((), _names)
    skip_partitions: tuple[str, ...] = _key((), _names)

    def covers(self, partition: str | None) -> bool:
        chosen = not self.only_partitions or partition in self.only_partitions
        return chosen and partition not in self.skip_partitions


@dataclass(frozen=True)
class PluginSettings:
    finest_interval_seconds: float = _key(0.1, _number(0.1))
    coarsest_interval_seconds: float = _key(60.0, _number(0.1))
    allow_off: bool = _key(True, _flag)
    allow_report: bool = _key(True, _flag)


@dataclass(frozen=True)
class FindingSettings:
    min_runtime_seconds: float = _key(300.0, _number(0))
    min_coverage_fraction: float = _key(0.8, _fraction)
    idle_gpu_fraction: float = _key(0.001, _fraction)
    low_gpu_fraction: float = _key(0.25, _fraction)
    idle_seconds: float = _key(300.0, _number(0))
    idle_run_fraction: float = _key(0.1, _fraction)
    hang_seconds: float = _key(900.0, _number(0))
    low_sm_fraction: float = _key(0.25, _fraction)
    starved_gpu_fraction: float = _key(0.6, _fraction)
    full_cpu_fraction: float = _key(0.9, _fraction)
    low_tensor_fraction: float = _key(0.005, _fraction)
    imbalance_fraction: float = _key(0.3, _fraction)
    mig_busy_fraction: float = _key(0.15, _fraction)
    mig_memory_gib: float = _key(8.0, _number(0))
    low_cpu_fraction: float = _key(0.65, _fraction)
    excess_memory_fraction: float = _key(0.5, _fraction)
    excess_memory_gib: float = _key(4.0, _number(0))
    near_memory_limit_fraction: float = _key(0.95, _fraction)
    leak_fraction: float = _key(0.25, _fraction)
    excess_time_fraction: float = _key(0.4, _fraction)
    excess_time_seconds: float = _key(3600.0, _number(0))
    throttled_fraction: float = _key(0.05, _fraction)
    memory_headroom: float = _key(1.2, _number(1))
    time_headroom: float = _key(1.5, _number(1))


@dataclass(frozen=True)
class CapacitySettings:
    nodes: float | None = _key(None, _number(1))
    cores: float | None = _key(None, _number(1))
    gpus: float | None = _key(None, _number(0))


@dataclass(frozen=True)
class EnergySettings:
    pue: float = _key(1.0, _number(1))
    watts_per_core: float = _key(10.0, _number(0))
    watts_per_gib: float = _key(0.3725, _number(0))
    node_base_watts: float = _key(0.0, _number(0))
    watts_per_gpu: float | None = _key(None, _number(0))
    cores_per_node: float | None = _key(None, _number(1))
    idle_cpu_watts: float | None = _key(None, _number(0))
    idle_memory_watts: float | None = _key(None, _number(0))


@dataclass(frozen=True)
class CarbonSettings:
    file: str | None = _key(None, _path)
    timezone: str = _key("UTC", _text)
    day_first: bool | None = _key(None, _flag)
    grams_per_kwh: float | None = _key(None, _number(0))
    country: str | None = _key(None, _text)
    embodied_kg_per_node: float | None = _key(None, _number(0))
    embodied_kg_per_gpu: float | None = _key(None, _number(0))
    lifespan_years: float = _key(5.0, _number(0.1))


@dataclass(frozen=True)
class CostSettings:
    currency: str | None = _key(None, _text)
    per_core_hour: float | None = _key(None, _number(0))
    per_gpu_hour: float | None = _key(None, _number(0))
    per_kwh: float | None = _key(None, _number(0))


@dataclass(frozen=True)
class Factors:
    """The keys of the sections above that a partition or a GPU model may override."""

    pue: float | None = _key(None, _number(1))
    watts_per_core: float | None = _key(None, _number(0))
    watts_per_gib: float | None = _key(None, _number(0))
    watts_per_gpu: float | None = _key(None, _number(0))
    node_base_watts: float | None = _key(None, _number(0))
    cores_per_node: float | None = _key(None, _number(1))
    embodied_kg_per_node: float | None = _key(None, _number(0))
    embodied_kg_per_gpu: float | None = _key(None, _number(0))
    lifespan_years: float | None = _key(None, _number(0.1))
    per_core_hour: float | None = _key(None, _number(0))
    per_gpu_hour: float | None = _key(None, _number(0))
    per_kwh: float | None = _key(None, _number(0))


Overrides = tuple[tuple[str, Factors], ...]


@dataclass(frozen=True)
class Settings:
    store: str | None = _key(None, _path)
    store_patience_seconds: float = _key(120.0, _number(1))
    spool: str = _key("/var/spool/kpulse", _path)
    spool_most_mebibytes: float = _key(1024.0, _number(1))
    user: str | None = _key(None, _text)
    private: bool = _key(False, _flag)
    sampler: SamplerSettings = field(default_factory=SamplerSettings)
    plugin: PluginSettings = field(default_factory=PluginSettings)
    findings: FindingSettings = field(default_factory=FindingSettings)
    capacity: CapacitySettings = field(default_factory=CapacitySettings)
    gpu: GpuSettings = field(default_factory=GpuSettings)
    energy: EnergySettings = field(default_factory=EnergySettings)
    carbon: CarbonSettings = field(default_factory=CarbonSettings)
    cost: CostSettings = field(default_factory=CostSettings)
    partition: Overrides = ()
    gpu_model: Overrides = ()

    @property
    def store_path(self) -> str:
        return self.store or personal_store()


def personal_store() -> str:
    data = os.environ.get("XDG_DATA_HOME", "")
    return os.path.join(
        data if os.path.isabs(data) else os.path.expanduser("~/.local/share"), "kpulse"
    )


def find_file(chosen: str | None = None) -> str | None:
    """The configuration in force, or None for the built-in defaults."""
    path = chosen or os.environ.get("KPULSE_CONFIG")
    if path:
        return os.path.abspath(path)
    return SITE_FILE if os.path.lexists(SITE_FILE) else None


def load_settings(config: str | None = None, store: str | None = None) -> Settings:
    """Read the settings, with the arguments above the environment above the file."""
    path = find_file(config)
    settings = _read(path) if path else Settings()
    store = store or os.environ.get("KPULSE_STORE")
    return replace(settings, store=os.path.abspath(store)) if store else settings


def require_trusted(path: str, what: str) -> None:
    """Root uses nothing that another user could change or swap."""
    if os.geteuid() == 0 and (weak := changeable_by_users(path)):
        raise KpulseError(
            f"Root refuses the {what} {path}, since other users can change {weak}. "
            "Check the path, and keep it where only root can write (chown root, chmod go-w)."
        )


def changeable_by_users(path: str) -> str | None:
    """The first thing on the way to `path`, through its links, that not only root may change."""
    here, ahead, links = "/", os.path.abspath(path).split("/")[::-1], 0
    with suppress(OSError):  # Whoever opens it says what is wrong.
        while ahead and links < 40:
            step = os.path.normpath(os.path.join(here, ahead.pop()))
            status = os.lstat(step)
            if status.st_uid != 0:
                return step
            if stat.S_ISLNK(status.st_mode):
                target, links = os.readlink(step), links + 1
                ahead += target.split("/")[::-1]
                here = "/" if target.startswith("/") else here
                continue
            # Nobody can swap root's entry in a sticky directory, but anybody can add a missing one.
            sticky = status.st_mode & stat.S_ISVTX
            passed = sticky and ahead and os.path.lexists(os.path.join(step, ahead[-1]))
            if status.st_mode & 0o022 and not passed and not stat.S_ISCHR(status.st_mode):
                return step
            here = step
    return None


def _read(path: str) -> Settings:
    import tomllib

    require_trusted(path, "configuration")
    try:
        with open(path, "rb") as file:
            raw = file.read()
        encoding = "utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        return _build(Settings, tomllib.loads(raw.decode(encoding)), "")
    except OSError as error:
        raise KpulseError(f"Cannot read the configuration {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise KpulseError(f"The configuration {path} is not UTF-8; save it as that.") from None
    except ValueError as error:
        raise KpulseError(f"Correct the configuration {path}: {error}.") from None


def _build(section: Callable[..., T], table: Mapping[str, Any], prefix: str) -> T:
    declared = {key.name: key for key in fields(section)}  # type: ignore[arg-type]
    values = {}
    for name, value in table.items():
        if name not in declared:
            raise ValueError(f"unknown key {prefix + name!r}; {_nearest(name, section is Factors)}")
        key = declared[name]
        if "check" in key.metadata:
            try:
                values[name] = key.metadata["check"](value)
            except ValueError as wanted:
                raise ValueError(f"{prefix + name} must be {wanted}, not {value!r}") from None
        elif key.type == "Overrides":
            values[name] = _overrides(name, value)
        elif isinstance(value, dict) and callable(key.default_factory):
            values[name] = _build(key.default_factory, value, f"{prefix}{name}.")
        else:
            raise ValueError(f"{name} must be a section, written [{name}]")
    return section(**values)


def _overrides(kind: str, tables: Any) -> Overrides:
    if not isinstance(tables, dict) or not all(isinstance(t, dict) for t in tables.values()):
        raise ValueError(f"{kind} must be sections, each written [{kind}.NAME]")
    return tuple(
        (name, _build(Factors, table, f"{kind}.{name}.")) for name, table in tables.items()
    )


def _nearest(name: str, overridable: bool) -> str:
    from difflib import get_close_matches

    if overridable:
        nearest = get_close_matches(name.lower(), [key.name for key in fields(Factors)], 1, 0)
        return f"the nearest one that can be overridden is {nearest[0]!r}"
    # Search every section: a right key under the wrong heading is as common as a typo.
    known = {key.name: key.name for key in fields(Settings)}
    for section in fields(Settings):
        if callable(section.default_factory):
            inner = fields(section.default_factory())
            known |= {key.name: f"{section.name}.{key.name}" for key in inner}
    return f"the nearest known one is {known[get_close_matches(name.lower(), known, 1, 0)[0]]!r}"
