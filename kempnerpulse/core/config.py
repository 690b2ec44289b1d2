"""The site's settings: one TOML file, checked against the sections below.

The sampler loads this module, so it imports only the standard library.
"""

import math
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Annotated, Any, NamedTuple, get_args

from .errors import KpulseError
from .trust import require_trusted

SITE_FILE = "/etc/kpulse/config.toml"

Weights = tuple[float, float, float, float]  # Of SM, tensor, DRAM and engine in Real Utilization.

WEIGHT_PRESETS: dict[str, Weights] = {
    "ai": (0.35, 0.35, 0.20, 0.10),
    "hpc": (0.45, 0.15, 0.25, 0.15),
    "mem": (0.35, 0.10, 0.40, 0.15),
}


# A check takes a value from the file. It returns the value to use, or raises ValueError with the
# words that complete "... must be".
_Check = Callable[[Any], object]


def _at_least(least: float) -> Callable[[Any], float]:
    def check(value: Any) -> float:
        if type(value) not in (int, float) or not least <= value < math.inf:
            raise ValueError(f"a number of at least {least:g}")
        return float(value)

    return check


def _fraction(value: Any) -> float:
    if type(value) not in (int, float) or not 0 <= value <= 1:
        raise ValueError("a fraction from 0 to 1")
    return float(value)


def _names(value: object) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(name, str) and name for name in value):
        raise ValueError('a list of names, such as ["gpu", "long"]')
    return tuple(value)


def _flag(value: object) -> bool:
    if not isinstance(value, bool):
        raise ValueError("true or false")
    return value


def _text(value: object) -> str:
    if not isinstance(value, str) or not value or not value.isprintable():
        raise ValueError("text in quotes")
    return value


def _path(value: object) -> str:
    path = _text(value)
    if not os.path.isabs(path):  # Hooks, timers and users all start in different directories.
        raise ValueError("an absolute path")
    return os.path.normpath(path)


def _url(value: object) -> str:
    url = _text(value)
    if not url.startswith(("http://", "https://")):
        raise ValueError("an address such as http://localhost:9400/metrics")
    return url


def parse_weights(value: Any) -> Weights:
    """The weights for a preset's name, or for four numbers, which are scaled to sum to 1."""
    with suppress(KeyError, TypeError, ValueError, ZeroDivisionError):
        if isinstance(value, str):
            return WEIGHT_PRESETS[value]
        sm, tensor, dram, engine = map(_at_least(0), value)
        total = sm + tensor + dram + engine
        return sm / total, tensor / total, dram / total, engine / total
    raise ValueError(f"{', '.join(WEIGHT_PRESETS)} or four numbers for SM, tensor, DRAM and engine")


# The kinds of key, each with its check.
Flag = Annotated[bool, _flag]
Text = Annotated[str, _text]
AbsolutePath = Annotated[str, _path]
Url = Annotated[str, _url]
Names = Annotated[tuple[str, ...], _names]
Fraction = Annotated[float, _fraction]
Amount = Annotated[float, _at_least(0)]
AtLeastATenth = Annotated[float, _at_least(0.1)]
AtLeastOne = Annotated[float, _at_least(1)]


class GpuSettings(NamedTuple):
    """`[gpu]`: where GPU readings come from, and how Real Utilization weighs them."""

    dcgm: Flag = False
    dcgmi: AbsolutePath = "dcgmi"
    exporter_url: Url | None = None
    exporter_timeout_seconds: AtLeastATenth = 2.0
    weights: Annotated[Weights, parse_weights] = WEIGHT_PRESETS["ai"]


class SamplerSettings(NamedTuple):
    """`[sampler]`: which jobs are sampled, and how often."""

    interval_seconds: AtLeastATenth = 1.0
    late_interval_seconds: AtLeastATenth = 10.0
    late_after_seconds: Amount = 600.0
    live_interval_seconds: Amount = 45.0
    overhead_budget_fraction: Fraction = 0.02
    only_partitions: Names = ()
    skip_partitions: Names = ()

    def covers(self, partition: str | None) -> bool:
        """True if the jobs of this partition are sampled."""
        chosen = not self.only_partitions or partition in self.only_partitions
        return chosen and partition not in self.skip_partitions


class PluginSettings(NamedTuple):
    """`[plugin]`: what users may ask for with the Slurm plugin's flags."""

    finest_interval_seconds: AtLeastATenth = 0.1
    coarsest_interval_seconds: AtLeastATenth = 60.0
    allow_off: Flag = True
    allow_report: Flag = True


class FindingSettings(NamedTuple):
    """`[findings]`: the thresholds at which a report speaks up, and the headroom of its advice."""

    min_runtime_seconds: Amount = 300.0
    min_coverage_fraction: Fraction = 0.8
    idle_gpu_fraction: Fraction = 0.001
    low_gpu_fraction: Fraction = 0.25
    idle_seconds: Amount = 300.0
    idle_run_fraction: Fraction = 0.1
    hang_seconds: Amount = 900.0
    low_sm_fraction: Fraction = 0.25
    starved_gpu_fraction: Fraction = 0.6
    full_cpu_fraction: Fraction = 0.9
    low_tensor_fraction: Fraction = 0.005
    imbalance_fraction: Fraction = 0.3
    mig_busy_fraction: Fraction = 0.15
    mig_memory_gib: Amount = 8.0
    low_cpu_fraction: Fraction = 0.65
    excess_memory_fraction: Fraction = 0.5
    excess_memory_gib: Amount = 4.0
    near_memory_limit_fraction: Fraction = 0.95
    leak_fraction: Fraction = 0.25
    excess_time_fraction: Fraction = 0.4
    excess_time_seconds: Amount = 3600.0
    throttled_fraction: Fraction = 0.05
    memory_headroom: AtLeastOne = 1.2
    time_headroom: AtLeastOne = 1.5


class CapacitySettings(NamedTuple):
    """`[capacity]`: the cluster's size, for times without node snapshots."""

    nodes: AtLeastOne | None = None
    cores: AtLeastOne | None = None
    gpus: Amount | None = None


class EnergySettings(NamedTuple):
    """`[energy]`: the site's PUE, and the power to assume for what no meter measures."""

    pue: AtLeastOne = 1.0
    watts_per_core: Amount = 10.0
    watts_per_gib: Amount = 0.3725
    node_base_watts: Amount = 0.0
    watts_per_gpu: Amount | None = None
    cores_per_node: AtLeastOne | None = None
    idle_cpu_watts: Amount | None = None
    idle_memory_watts: Amount | None = None


class CarbonSettings(NamedTuple):
    """`[carbon]`: the grid's intensity, and the CO₂ of making the hardware."""

    file: AbsolutePath | None = None
    timezone: Text = "UTC"
    day_first: Flag | None = None
    grams_per_kwh: Amount | None = None
    country: Text | None = None
    embodied_kg_per_node: Amount | None = None
    embodied_kg_per_gpu: Amount | None = None
    lifespan_years: AtLeastATenth = 5.0
    encoding: Text | None = None


class CostSettings(NamedTuple):
    """`[cost]`: the site's prices."""

    currency: Text | None = None
    per_core_hour: Amount | None = None
    per_gpu_hour: Amount | None = None
    per_kwh: Amount | None = None


class Factors(NamedTuple):
    """The keys of the sections above that a partition or a GPU model may override."""

    pue: AtLeastOne | None = None
    watts_per_core: Amount | None = None
    watts_per_gib: Amount | None = None
    watts_per_gpu: Amount | None = None
    node_base_watts: Amount | None = None
    cores_per_node: AtLeastOne | None = None
    embodied_kg_per_node: Amount | None = None
    embodied_kg_per_gpu: Amount | None = None
    lifespan_years: AtLeastATenth | None = None
    per_core_hour: Amount | None = None
    per_gpu_hour: Amount | None = None
    per_kwh: Amount | None = None


Overrides = tuple[tuple[str, Factors], ...]  # By the name of a partition or a GPU model.


class Settings(NamedTuple):
    """The whole configuration. Its fields and its sections' fields are the file's keys."""

    store: AbsolutePath | None = None
    store_patience_seconds: AtLeastOne = 120.0
    spool: AbsolutePath = "/var/spool/kpulse"
    spool_most_mebibytes: AtLeastOne = 1024.0
    user: Text | None = None
    private: Flag = False
    sampler: SamplerSettings = SamplerSettings()
    plugin: PluginSettings = PluginSettings()
    findings: FindingSettings = FindingSettings()
    capacity: CapacitySettings = CapacitySettings()
    gpu: GpuSettings = GpuSettings()
    energy: EnergySettings = EnergySettings()
    carbon: CarbonSettings = CarbonSettings()
    cost: CostSettings = CostSettings()
    partition: Overrides = ()
    gpu_model: Overrides = ()

    @property
    def store_path(self) -> str:
        """The store that is configured, or else the caller's personal one."""
        return self.store or personal_store()


def personal_store(environ: Mapping[str, str] = os.environ) -> str:
    """The path of the user's own store, which is used where the site's cannot be."""
    home = environ.get("HOME") or os.path.expanduser("~")
    data = environ.get("XDG_DATA_HOME", "")
    return os.path.join(data if os.path.isabs(data) else f"{home}/.local/share", "kpulse")


def find_file(chosen: str | None = None) -> str | None:
    """The path of the configuration in force, or None for the built-in defaults."""
    path = chosen or os.environ.get("KPULSE_CONFIG")
    if path:
        return os.path.abspath(path)
    return SITE_FILE if os.path.lexists(SITE_FILE) else None


def load_settings(config: str | None = None, store: str | None = None) -> Settings:
    """The settings in force. An argument overrules the environment, and that overrules the file."""
    path = find_file(config)
    settings = _read(path) if path else Settings()
    store = store or os.environ.get("KPULSE_STORE")
    return settings._replace(store=os.path.abspath(store)) if store else settings


def _read(path: str) -> Settings:
    import tomllib

    require_trusted(path, "configuration")
    try:
        with open(path, encoding="utf-8-sig") as file:
            return Settings(**_checked(Settings, tomllib.loads(file.read()), ""))
    except OSError as error:
        raise KpulseError(f"Cannot read the configuration {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise KpulseError(
            f"The configuration {path} is not UTF-8. TOML is always UTF-8, so save it as that."
        ) from None
    except ValueError as error:
        raise KpulseError(f"Correct the configuration {path}: {error}.") from None


def known_keys() -> list[str]:
    """Every key with its section, such as `energy.pue`."""
    keys = []
    for name, default in Settings._field_defaults.items():
        if hasattr(default, "_fields"):
            keys += [f"{name}.{inner}" for inner in default._fields]
        else:
            keys.append(name)
    return keys


def _checked(section: type, table: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """A TOML table's values as the arguments of `section`. ValueError for a wrong key or value."""
    values: dict[str, Any] = {}
    for name, value in table.items():
        if (kind := section.__annotations__.get(name)) is None:
            raise ValueError(f"unknown key {prefix + name!r}; {_hint(name, section is Factors)}")
        if check := _check_of(kind):
            try:
                values[name] = check(value)
            except ValueError as wanted:
                raise ValueError(f"{prefix + name} must be {wanted}, not {value!r}") from None
        elif kind is Overrides:
            values[name] = _overrides(name, value)
        elif isinstance(value, dict):
            values[name] = kind(**_checked(kind, value, f"{prefix}{name}."))
        else:
            raise ValueError(f"{name} must be a section, written [{name}]")
    return values


def _check_of(kind: object) -> _Check | None:
    """The check in an annotation such as `Amount` or `Amount | None`. A section has none."""
    for annotation in (kind, *get_args(kind)):
        if hasattr(annotation, "__metadata__"):
            check: _Check = annotation.__metadata__[0]
            return check
    return None


def _overrides(kind: str, tables: object) -> Overrides:
    """The factors in the sections `[kind.NAME]`."""
    if not isinstance(tables, dict) or not all(isinstance(t, dict) for t in tables.values()):
        raise ValueError(f"{kind} must be sections, each written [{kind}.NAME]")
    return tuple(
        (name, Factors(**_checked(Factors, table, f"{kind}.{name}.")))
        for name, table in tables.items()
    )


def _hint(name: str, overridable: bool) -> str:
    """The words that point from an unknown key to the nearest known one."""
    from difflib import get_close_matches

    if overridable:
        nearest = get_close_matches(name.lower(), Factors._fields, 1, 0)
        return f"the nearest one that can be overridden is {nearest[0]!r}"
    # Search every section: a right key under the wrong heading is as common as a typo.
    known = {name: name for name in Settings._fields}
    known |= {key.rpartition(".")[2]: key for key in known_keys()}
    return f"the nearest known one is {known[get_close_matches(name.lower(), known, 1, 0)[0]]!r}"
