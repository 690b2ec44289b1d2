"""GPU models, as Slurm's GRES types and NVIDIA's product names spell them."""

from __future__ import annotations

import re
from collections.abc import Iterable

# The makers' rated board power. A bare name is the form that clusters mostly have.
_RATED_WATTS = {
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
    "mi100": 300,
    "mi210": 300,
    "mi250": 500,
    "mi300x": 750,
}


def _words(name: str) -> frozenset[str]:
    return frozenset(
        re.findall(
            r"\d+(?=ti\b|ada\b)|ti\b|ada\b|[a-z0-9]+", re.sub(r"[rg]tx|_", " ", name.lower())
        )
    )


def best_match(model: str | None, names: Iterable[str]) -> str | None:
    """The most specific name whose words are all in `model`: `a100` fits `NVIDIA A100-SXM4`."""
    words = _words("" if "+" in (model or "") else model or "")  # No name fits several models.
    fitting = [name for name in names if _words(name) and _words(name) <= words]
    return max(fitting, key=lambda name: len(_words(name)), default=None)


def rated_watts(model: str | None) -> float | None:
    name = best_match(model, _RATED_WATTS)
    return None if name is None else _RATED_WATTS[name] * board_share(model)


def board_share(model: str | None) -> float:
    """3/7 for `a100_3g.20gb`, and 1 for a whole board."""
    slices = re.search(r"(?<![0-9a-z])(\d)g[._]", (model or "").lower())
    return int(slices[1]) / (4 if "a30" in _words(model or "") else 7) if slices else 1


def short_model(model: str) -> str:
    """`NVIDIA A100-SXM4-80GB MIG 1g.10gb` as `A100 1g.10gb`."""
    board, _, instance = model.partition(" MIG ")
    words = [w for w in board.replace("-", " ").split() if w not in ("NVIDIA", "Tesla", "GeForce")]
    number = next((at for at, word in enumerate(words) if any(map(str.isdigit, word))), len(words))
    variant = [word for word in words[number + 1 :] if word in ("Ti", "Ada")]
    return " ".join([*words[: number + 1], *variant, instance]).strip()
