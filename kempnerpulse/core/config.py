"""The site's settings: one TOML file, checked against the sections below.

The sampler loads this module, so it imports only the standard library.
"""

import os
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, get_args

from .errors import KpulseError
from .finding_settings import FindingSettings
from .oversight_settings import MailSettings, Policy, PolicyLimits
from .price_settings import BillSettings, Budget, CostSettings, Rate
from .setting_kinds import (
    WEIGHT_PRESETS,
    AbsolutePath,
    Amount,
    AmountsByYear,
    AtLeastATenth,
    AtLeastOne,
    Check,
    Flag,
    Fraction,
    Names,
    Patterns,
    Text,
    Url,
    Weights,
    parse_weights,
)
from .trust import require_trusted

SITE_FILE = "/etc/kpulse/config.toml"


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
    allow_stacks: Flag = True


class StackSettings(NamedTuple):
    """`[stacks]`: whether every run's Python stacks are recorded, and how they are read."""

    record: Flag = False
    interval_seconds: AtLeastATenth = 10.0
    py_spy: AbsolutePath | None = None


class TaskSettings(NamedTuple):
    """`[tasks]`: how the site's job names show their kind of task."""

    patterns: Patterns = ()


class JobstatsSettings(NamedTuple):
    """`[jobstats]`: what kpulse does for the programs that read Jobstats' summaries."""

    write_admin_comment: Flag = False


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
    idle_gpu_watts: Amount | None = None
    node_meter: Flag = True
    ipmi: AbsolutePath | None = None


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
    grams_per_kwh_by_year: AmountsByYear = ()
    column: Text | None = None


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
    per_shard_hour: Amount | None = None
    per_gib_hour: Amount | None = None
    per_billing_hour: Amount | None = None


Overrides = tuple[tuple[str, Factors], ...]  # By the name of a partition or a GPU model.


class Mistake(NamedTuple):
    """What is wrong in one of the sections whose mistakes stop only what uses them."""

    section: str
    message: str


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
    stacks: StackSettings = StackSettings()
    findings: FindingSettings = FindingSettings()
    capacity: CapacitySettings = CapacitySettings()
    gpu: GpuSettings = GpuSettings()
    energy: EnergySettings = EnergySettings()
    carbon: CarbonSettings = CarbonSettings()
    cost: CostSettings = CostSettings()
    partition: Overrides = ()
    gpu_model: Overrides = ()
    mail: MailSettings = MailSettings()
    policy: tuple[Policy, ...] = ()  # Only those without a mistake.
    policies: PolicyLimits = PolicyLimits()
    timezone: Text | None = None
    rate: tuple[Rate, ...] = ()
    bill: BillSettings = BillSettings()
    budget: tuple[Budget, ...] = ()
    tasks: TaskSettings = TaskSettings()
    jobstats: JobstatsSettings = JobstatsSettings()
    mistakes: tuple[Mistake, ...] = ()  # Not a key. A section with one has its defaults above.

    def require(self, *sections: str) -> None:
        """Raise KpulseError if any of these sections has a mistake."""
        for mistake in self.mistakes:
            if mistake.section in sections:
                raise KpulseError(mistake.message)

    @property
    def store_path(self) -> str:
        """The store that is configured, or else the caller's personal one."""
        return self.store or personal_store()


# A mistake in one of these stops only what uses it, and never sampling, sealing or reports.
PRICE_SECTIONS = ("cost", "rate", "partition", "gpu_model", "timezone")
_APART = ("mail", "policy", "policies", "bill", "budget", "tasks", "jobstats", *PRICE_SECTIONS)
# The sections that may be repeated, each written [[NAME]].
_REPEATED: dict[str, type] = {"policy": Policy, "rate": Rate, "budget": Budget}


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
            return _settings(tomllib.loads(file.read()), path)
    except OSError as error:
        raise KpulseError(f"Cannot read the configuration {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise KpulseError(
            f"The configuration {path} is not UTF-8. TOML is always UTF-8, so save it as that."
        ) from None
    except ValueError as error:
        raise KpulseError(f"Correct the configuration {path}: {error}.") from None


def _settings(table: Mapping[str, Any], path: str) -> Settings:
    """The settings in a file's table. ValueError for a mistake, unless its section is `_APART`."""
    sections = {name: section for name in table if (section := _section_apart(name))}
    values = _checked(Settings, {k: v for k, v in table.items() if k not in sections}, "")
    mistakes = []
    for name, section in sections.items():
        problems: list[str] = []
        try:
            if name in _REPEATED:
                values[name] = _repeated(name, table[name], problems)
            else:
                values |= _checked(Settings, {name: table[name]}, "")
        except ValueError as error:
            problems.append(str(error))
        mistakes += [Mistake(section, f"Correct the configuration {path}: {p}.") for p in problems]
    return Settings(**values, mistakes=tuple(mistakes))


def _section_apart(name: str) -> str | None:
    """The section of `_APART` that has this name, or that is meant by it, as by `[[rates]]`."""
    meant = name if name in _APART else name.lower().removesuffix("s")
    return meant if meant in _APART else None


def _repeated(name: str, tables: object, problems: list[str]) -> tuple[object, ...]:
    """The right ones of the sections `[[name]]`. What is wrong with the others joins `problems`."""
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise ValueError(f"{name} must be sections, each written [[{name}]]")
    sections = []
    wrong: list[Mapping[str, object]] = []
    for number, table in enumerate(tables, 1):
        try:
            section = _section(_REPEATED[name], table, f"{name}.")
            sections.append(section.behind(wrong) if isinstance(section, Policy) else section)
        except ValueError as error:
            problems.append(f"in [[{name}]] number {number}, {error}")
            wrong.append(table)
    return tuple(sections)


def _section(kind: Any, table: Mapping[str, Any], prefix: str) -> object:
    """One section. It must have the keys that lack a default, and pass any `check` of its own."""
    values = _checked(kind, table, prefix)
    for name in kind._fields:
        if name not in values and name not in kind._field_defaults:
            raise ValueError(f"{prefix + name} is missing")
    section = kind(**values)
    if hasattr(section, "check"):
        section.check()
    return section


def known_keys() -> list[str]:
    """Every key with its section, such as `energy.pue`."""
    keys = []
    for name, default in Settings._field_defaults.items():
        if fields := getattr(_REPEATED.get(name, default), "_fields", None):
            keys += [f"{name}.{inner}" for inner in fields]
        elif name != "mistakes":
            keys.append(name)
    return keys


def _checked(section: type, table: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """A TOML table's values as the arguments of `section`. ValueError for a wrong key or value."""
    values: dict[str, Any] = {}
    for name, value in table.items():
        if (kind := section.__annotations__.get(name)) is None or name == "mistakes":
            raise ValueError(f"unknown key {prefix + name!r}; {_hint(name, section)}")
        if check := _check_of(kind):
            try:
                values[name] = check(value)
            except ValueError as wanted:
                raise ValueError(f"{prefix + name} must be {wanted}, not {value!r}") from None
        elif kind is Overrides:
            values[name] = _overrides(name, value)
        elif isinstance(value, dict):
            values[name] = _section(kind, value, f"{prefix}{name}.")
        else:
            raise ValueError(f"{name} must be a section, written [{name}]")
    return values


def _check_of(kind: object) -> Check | None:
    """The check in an annotation such as `Amount` or `Amount | None`. A section has none."""
    for annotation in (kind, *get_args(kind)):
        if hasattr(annotation, "__metadata__"):
            check: Check = annotation.__metadata__[0]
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


def _hint(name: str, section: type) -> str:
    """The words that point from an unknown key to the nearest known one."""
    from difflib import get_close_matches

    if section is Factors:
        nearest = get_close_matches(name.lower(), Factors._fields, 1, 0)
        return f"the nearest one that can be overridden is {nearest[0]!r}"
    # Search every section: a right key under the wrong heading is as common as a typo.
    known = {name: name for name in Settings._fields if name != "mistakes"}
    # Where a repeated section shares a key, as `pue`, that is meant only within such a section.
    others = tuple(f"{one}." for one, kind in _REPEATED.items() if kind is not section)
    keys = sorted(known_keys(), key=lambda key: not key.startswith(others))
    known |= {key.rpartition(".")[2]: key for key in keys}
    return f"the nearest known one is {known[get_close_matches(name.lower(), known, 1, 0)[0]]!r}"
