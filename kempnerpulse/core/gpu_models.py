"""Facts of GPU vendors, and their models as Slurm's GRES types and product names spell them."""

import math
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import NamedTuple

# The makers' rated board power. A bare name is the form that clusters mostly have.
_NVIDIA_WATTS = {
    "k80": 150,
    "p100": 250,
    "p40": 250,
    "v100": 300,
    "v100 pcie": 250,
    "v100s": 250,
    "t4": 70,
    "a100": 400,
    "a100 pcie": 250,
    "a100 80gb pcie": 300,
    "a800": 400,
    "a800 pcie": 250,
    "a800 80gb pcie": 300,
    "a800 active": 240,
    "a30": 165,
    "a40": 300,
    "a10": 150,
    "a2": 60,
    "l4": 72,
    "l40": 300,
    "l40s": 350,
    "h100": 700,
    "h100 pcie": 350,
    "h100 nvl": 400,
    "h800": 700,
    "h800 pcie": 350,
    "h800 nvl": 400,
    "h200": 700,
    "h200 nvl": 600,
    "gh200": 700,
    "b200": 1000,
    "1080 ti": 250,
    "2080 ti": 250,
    "3080": 320,
    "3090": 350,
    "4090": 450,
    "5090": 575,
    "a4000": 140,
    "a5000": 230,
    "a6000": 300,
    "6000 ada": 300,
    "8000": 260,
}
_AMD_WATTS = {
    "mi100": 300,
    "mi210": 300,
    "mi250": 250,  # For each of a module's two dies, which Slurm counts as two GPUs.
    "mi250x": 250,
    "mi300x": 750,
    "mi325x": 1000,
    "mi350x": 1000,
    "mi355x": 1400,
}
# AMD's chips name their reasons for lower clocks in several ways, which are reduced to these.
AMD_POWER_BIT = 1
AMD_HEAT_BIT = 2

# The SM clock at which a model reaches its rated tensor FLOP/s. It may lie below the boost clock.
# None marks a variant that must not be taken for the model whose name it has.
_TENSOR_MEGAHERTZ = {
    "v100 sxm2": 1530,
    "a100": 1410,
    "l40s": 2520,
    "h100": 1830,
    "h100 pcie": 1620,
    "h100 nvl": None,
    "h200": 1830,
    "h200 nvl": None,
    "b200": 1856,
}


class VendorFacts(NamedTuple):
    """What is known of one vendor's GPUs without asking them. What is left out is unknown."""

    rated_watts: Mapping[str, float] = {}
    hot_celsius: Mapping[str, float] = {}  # By a pattern for the model, for `limit_for`.
    fault_bits: int | None = None  # Of `clock_event_reasons`: the clocks were lowered by a fault.
    most_replays_per_minute: Mapping[str, float] = {}  # Of a sound PCIe link, by such a pattern.
    worn_out_rows: int | None = None  # With this many uncorrectable rows, few spare ones are left.


_VENDORS = {
    "nvidia": VendorFacts(
        _NVIDIA_WATTS,
        hot_celsius={"H100|H200": 95, "RTX.*6000": 92, "": 93},
        fault_bits=0xE8,  # Heat, hardware slowdown, power brake. A power cap is normal.
        # As in DCGM's health watch: one bit error in 10^12, on 16 lanes of PCIe 3, 4, 6 or else 5.
        most_replays_per_minute={
            r"\b(K80|P100|P40|V100S?|T4)\b": 8,
            r"\b(A\d+G?|L\d+S?|Ada|[34]0\d0)\b": 16,
            "B[23]00": 62,
            "": 31,
        },
        worn_out_rows=512,
    ),
    "amd": VendorFacts(_AMD_WATTS, fault_bits=AMD_HEAT_BIT),
}
# Slurm's accounting gives a model but no vendor, so a model is looked up among those of all.
_RATED_WATTS = {
    model: watts for facts in _VENDORS.values() for model, watts in facts.rated_watts.items()
}
_BRANDS = ("NVIDIA", "Tesla", "GeForce", "AMD", "Instinct")


def vendor_facts(vendor_name: str | None) -> VendorFacts:
    """The facts of a vendor. GPUs that were recorded without one are NVIDIA's."""
    return _VENDORS.get(vendor_name or "nvidia", VendorFacts())


def meters_host(model: str) -> bool:
    """True for a GPU in one package with the node's CPUs and memory, whose meter includes them."""
    return "mi300a" in _words(model)


def limit_for(model: str, limits: Mapping[str, float]) -> float:
    """The limit of the first pattern that is found in a model's name. Infinite if none is."""
    return next((limit for pattern, limit in limits.items() if re.search(pattern, model)), math.inf)


@lru_cache(maxsize=1024)
def _words(name: str) -> frozenset[str]:
    """The lower-case words of a model, without RTX or GTX: `2080` and `ti` for `rtx2080ti`."""
    text = re.sub(r"[rg]tx|_", " ", name.lower())
    return frozenset(re.findall(r"\d+(?=ti\b|ada\b)|ti\b|ada\b|[a-z0-9]+", text))


def best_match(model: str | None, names: Iterable[str]) -> str | None:
    """The most specific name whose words are all in `model`: `a100` fits `NVIDIA A100-SXM4`.

    Of several models, joined by "+", it must fit each. None fits both a board and a slice.
    """
    members = (model or "").split("+")
    if len(set(map(board_share, members))) > 1:
        return None
    words = frozenset.intersection(*map(_words, members))
    fitting = [name for name in names if _words(name) and _words(name) <= words]
    return max(fitting, key=lambda name: len(_words(name)), default=None)


def is_narrower(name: str, other: str) -> bool:
    """True if `name` is a slice and `other` a board, or if it has all its words and more."""
    return board_share(name) < board_share(other) == 1 or _words(name) > _words(other)


def rated_watts(model: str | None) -> float | None:
    """A model's rated power, or a MIG slice's share of it. None if unknown or not one figure."""
    found = set()
    for member in (model or "").split("+"):
        name = best_match(member, _RATED_WATTS)
        found.add(None if name is None else _RATED_WATTS[name] * board_share(member))
    return found.pop() if len(found) == 1 else None


def rated_tensor_megahertz(model: str) -> float | None:
    """The SM clock that a model's rated tensor FLOP/s assume. None for an unknown model."""
    return _TENSOR_MEGAHERTZ.get(best_match(model, _TENSOR_MEGAHERTZ) or "")


def named_memory_bytes(model: str) -> int | None:
    """The memory that a name gives last: 80 GiB for `A100-SXM4-80GB`. The real size is no larger.

    A MIG instance's name has the board's size first, and then its own.
    """
    sizes = re.findall(r"(?<![0-9a-z])(\d+) ?gb\b", model.lower())
    return int(sizes[-1]) * 2**30 if sizes else None


def is_same_model(gres_type: str, product: str) -> bool:
    """True if one name is the other with more words, as `a100_80gb` is `a100`."""
    type_words, product_words = _words(gres_type), _words(product)
    nested = type_words <= product_words or product_words <= type_words
    return nested and board_share(gres_type) == board_share(product)


def is_other_model(gres_type: str, product: str) -> bool:
    """True if both are known models, and not the same. A type such as `gpu80` may be any."""
    of_type, of_product = best_match(gres_type, _RATED_WATTS), best_match(product, _RATED_WATTS)
    return bool(of_type and of_product and not is_same_model(of_type, of_product))


def board_share(model: str | None) -> float:
    """The share of a board that a model stands for: 3/7 for `a100_3g.20gb`, and 1 without MIG."""
    slices = re.search(r"(?<![0-9a-z])(\d)g[._]", (model or "").lower())
    if not slices:
        return 1
    slices_per_board = 4 if "a30" in _words(model or "") else 7
    return int(slices[1]) / slices_per_board


def short_model(model: str) -> str:
    """A product name without brand and form: `A100 1g.10gb` for `NVIDIA A100-SXM4 MIG 1g.10gb`."""
    board, _, instance = model.partition(" MIG ")
    words = [word for word in board.replace("-", " ").split() if word not in _BRANDS]
    with_digits = (index for index, word in enumerate(words) if any(map(str.isdigit, word)))
    number_at = next(with_digits, len(words))
    variant = [word for word in words[number_at + 1 :] if word in ("Ti", "Ada")]
    return " ".join([*words[: number_at + 1], *variant, instance]).strip()
