"""Carbon intensity, factors by partition and model, embodied carbon and cost."""

import pytest
from pytest import approx

from kempnerpulse import KpulseError
from kempnerpulse.core.config import CarbonSettings, Settings, load_settings
from kempnerpulse.core.gpu_models import rated_watts
from kempnerpulse.ledger.pricing.carbon import grid_intensity
from kempnerpulse.ledger.pricing.tariff import Place, tariff_of
from tests.support import kpulse, kpulse_json, public
from tests.support.runs import MARCH, a_job, a_run, load, steady_gpu, store_run

HOURS = """\
datetime,carbon intensity gCO2/kWh
2026-03-01T00:00Z,100.5
2026-03-01T01:00Z,200
2026-03-01T02:00Z,
2026-03-01T03:00Z,400
"""


def grid_of(carbon):
    return grid_intensity(Settings(carbon=carbon))


def intensity(tmp_path, content, **settings):
    (path := tmp_path / "grid.csv").write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    return grid_of(CarbonSettings(file=str(path), grams_per_kwh=50, **settings))


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        (HOURS, {}),
        (HOURS.replace("2026-03-01T02:00Z,\n", ""), {}),
        (("Größe\n" + HOURS.replace(",", ";").replace("100.5", "100,5")).encode("cp1252"), {}),
        (
            HOURS.replace("2026-03-01T", "01/03/2026 ").replace("Z", "").encode("utf-16"),
            {"day_first": True},
        ),
        (
            "Date\tTime\tCO₂ kg/kWh\n"
            + "".join(f"1.3.2026\t0{h}:00\t{kg}\n" for h, kg in ((4, 0.4), (1, 0.1005), (2, 0.2))),
            {"timezone": "Europe/Berlin"},
        ),
        (
            "from,to,forecast,actual\n"
            + "".join(
                f"{MARCH + q * 900},x,1,{(100.5, 200, '', 400)[q // 4]}\n" for q in range(16)
            ),
            {},
        ),
    ],
    ids=["blank", "missing row", "semicolons", "day first", "local time", "quarter hours"],
)
def test_a_carbon_file_however_it_was_saved(tmp_path, content, settings):
    grid = intensity(tmp_path, content, **settings)
    hourly = [grid.mean(MARCH + h * 3600, MARCH + (h + 1) * 3600) for h in range(-1, 5)]
    assert hourly == approx([50, 100.5, 200, 50, 400, 50])
    assert grid.source(MARCH, MARCH + 7200) == "grid.csv"
    assert "where it has no figure, 50 g/kWh" in grid.source(MARCH, MARCH + 7300)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (HOURS.replace("2026-03-01T", "01/03/2026 "), "line 2: .* set carbon.day_first"),
        ("name,price\nfig,2\n", "needs a column of times"),
        ("time,intensity\nsoon,1\n", "has no figure"),
        ("time,zone,intensity\n2025,A,1\n2026,A,1\n2025,B,2\n2026,B,2\n", "has 2 places"),
    ],
)
def test_a_wrong_carbon_file(tmp_path, content, message):
    with pytest.raises(KpulseError, match=message):
        intensity(tmp_path, content)


def test_a_carbon_file_that_is_not_unicode(tmp_path, capsys):
    content = "year,country,intensity\n2026,Türkiye,400\n2027,Türkiye,300\n".encode("cp857")
    assert intensity(tmp_path, content).mean(MARCH, MARCH + 60) == approx(400)
    assert "name it with carbon.encoding" in capsys.readouterr().err
    assert intensity(tmp_path, content, encoding="cp857").mean(MARCH, MARCH + 60) == approx(400)
    assert capsys.readouterr().err == ""
    with pytest.raises(KpulseError, match=r"carbon\.encoding 'dos' is not an encoding"):
        intensity(tmp_path, content, encoding="dos")


@pytest.mark.parametrize(
    ("name", "grams"),
    [
        ("intensity (kg CO2-eq/kWh)", 500),
        ("CO2 lbs/kWh", 226.796),
        ("MOER lbs_per_MWh", 0.226796),
        ("intensity g/kWh", 0.5),
    ],
)
def test_units_of_intensity(tmp_path, name, grams):
    grid = intensity(tmp_path, f"datetime,Actual demand (MW),{name}\n2026-03-01T00:00Z,900,0.5\n")
    assert grid.mean(MARCH, MARCH + 60) == approx(grams, rel=1e-5)


def test_a_models_factors_fit_its_slices_and_no_mixed_job(config):
    config.write_text("[gpu_model.a100]\nwatts_per_gpu = 350\nper_gpu_hour = 3")
    piece, mixed = (
        tariff_of(load_settings()).factors(Place(None, model))
        for model in ("a100_1g.10gb", "a100+t4")
    )
    assert (piece.watts_per_gpu, mixed.watts_per_gpu, mixed.per_gpu_hour) == (
        approx(50),
        None,
        None,
    )


def test_real_carbon_files():
    year = 1672531200, 1704067200  # 2023
    for name, country, grams in (
        ("US-CAL-CISO_2023_hourly.csv", None, 260.75),
        ("GB_2023_hourly_resaved.csv", None, 196.75),
    ):
        grid = grid_of(CarbonSettings(file=str(public(f"carbon/{name}")), country=country))
        assert (grid.mean(*year), grid.source(*year)) == (
            approx(grams, abs=0.01),
            f"{name}, life-cycle",
        )
    yearly = grid_of(
        CarbonSettings(file=str(public("carbon/owid_carbon_intensity.csv")), country="de")
    )
    assert yearly.mean(year[1], year[1] + 86400) == approx(yearly.fallback, abs=0.01)
    assert yearly.mean(*year) > yearly.fallback


def test_countries():
    grids = [grid_of(CarbonSettings(country=name)) for name in ("DE", "deu", "Germany")]
    assert {(grid.fallback, grid.source()) for grid in grids} == {
        (344.14, "Germany in 2024, Ember")
    }
    with pytest.raises(KpulseError, match="nearest is 'Germany'"):
        grid_of(CarbonSettings(country="Germny"))


def test_carbon_follows_when_the_energy_was_used(store, config, tmp_path):
    (tmp_path / "grid.csv").write_text(HOURS)
    config.write_text(f'[energy]\nwatts_per_gib = 0\n[carbon]\nfile = "{tmp_path}/grid.csv"')
    store_run(store, a_job("1", seconds=7200), gpus=[lambda t: steady_gpu(1000)(max(0, t - 3600))])
    load(store, a_run("2", MARCH + 1800, gpus=1, gpu_model="b200"))
    grams = [kpulse_json("report", job)[0]["carbon"]["grams"] for job in "12"]
    assert grams == approx([200, 150.25])
    assert kpulse_json("accounts")[0]["co2_kg"] == approx(0.35025)
    assert kpulse_json("accounts", "--until", "2026-03-01T01:00")[0]["co2_kg"] == approx(0.05025)


def test_rated_power():
    models = (
        "a100",
        "nvidia_h100_pcie",
        "Tesla V100-SXM2-32GB",
        "rtx2080ti",
        "a100_3g.20gb",
        "a1000",
        "a40+t4",
    )
    assert list(map(rated_watts, models)) == approx([400, 350, 300, 250, 400 * 3 / 7, None, None])


@pytest.mark.parametrize(
    ("model", "watts"),
    [
        ("mi250", 250),
        ("mi250x", 250),
        ("NVIDIA A800-SXM4-80GB", 400),
        ("NVIDIA A800 80GB PCIe", 300),
        ("a800-pcie-40gb", 250),
        ("NVIDIA H800", 700),
        ("nvidia_h800_pcie", 350),
    ],
)
def test_rated_power_is_that_of_one_die_and_of_the_boards_form(model, watts):
    assert rated_watts(model) == watts


FACTORS = """
[energy]
watts_per_gib = 0
cores_per_node = 8
node_base_watts = 100
[carbon]
grams_per_kwh = 100
embodied_kg_per_node = 876.6
embodied_kg_per_gpu = 87.66
lifespan_years = 1
[cost]
currency = "EUR"
per_core_hour = 0.01
per_gpu_hour = 1
per_kwh = 0.5
[partition.old]
pue = 2
per_gpu_hour = 0.2
[gpu_model.h100]
watts_per_gpu = 500
per_gpu_hour = 3
"""


def test_factors_differ_by_partition_and_model_and_are_named(store, config):
    config.write_text(FACTORS)
    gpu = {"gpus": 1, "cpu_seconds": 3600.0}
    load(
        store,
        a_run("1", partition="old", gpu_model="t4", **gpu),
        a_run("2", partition="old", gpu_model="nvidia_h100", **gpu),
    )
    reports = kpulse_json("report", "1", "2")
    kwh = [2 * (gpu_watts + 10 + 50) / 1000 for gpu_watts in (70, 500)]
    assert [r["energy"]["total_joules"] / 3.6e6 for r in reports] == approx(kwh)
    assert [r["cost"]["total"] for r in reports] == approx(
        [0.04 + 0.2 + kwh[0] / 2, 0.04 + 3 + kwh[1] / 2]
    )
    assert [r["carbon"]["embodied_grams"] for r in reports] == approx([50 + 10] * 2)
    (row,) = kpulse_json("accounts")
    assert (row["cost"], row["embodied_co2_kg"]) == approx(
        (sum(r["cost"]["total"] for r in reports), 0.12)
    )
    assert row["co2_kg"] == approx(sum(kwh) / 10)
    statement = " ".join(kpulse("accounts").stdout.split())
    for named in ("nvidia_h100 in old: PUE 2, 500 W a GPU, 3 a GPU-hour", "100 g/kWh", "EUR"):
        assert named in statement
    assert "EUR" in kpulse("report", "1").stdout
    config.write_text("[partition.old]\nper_gpu = 1")
    assert "'per_gpu_hour'" in kpulse("accounts", status=1).stderr


@pytest.mark.parametrize(
    ("model", "product", "rate", "watts"),
    [
        ("a100+t4", "a100", None, None),
        ("a100+a100_1g.10gb", None, None, None),
        ("a100+a100_pcie", None, 3, None),
        ("a100_80gb", "a100", 4, 400),
        ("gpu40+gpu80", "a100", 3, 400),
        ("a100", "a100 1g.10gb+a100 3g.40gb", 3, None),
    ],
)
def test_a_product_counts_only_where_it_says_more_than_the_type(
    config, model, product, rate, watts
):
    config.write_text("[gpu_model.a100]\nper_gpu_hour = 3\n[gpu_model.a100_80gb]\nper_gpu_hour = 4")
    factors = tariff_of(load_settings()).factors(Place(None, model, product))
    assert (factors.per_gpu_hour, factors.watts_per_gpu) == (rate, watts)
