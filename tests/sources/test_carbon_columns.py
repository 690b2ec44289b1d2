"""Carbon files whose columns have to be told by what they hold, and the checks of their reading."""

import json

import pytest

from tests.support import kpulse, kpulse_in_process
from tests.support.bills import as_json
from tests.support.runs import MARCH, a_run, load

HOURS = range(0, 24, 6)


@pytest.fixture
def use(store, config, tmp_path):
    """Call with a file's lines. Job 1 runs from 07:00 to 09:00."""
    load(store, a_run("1", MARCH + 7 * 3600, 7200, cpu_seconds=60))

    def configure(header, rows, more=""):
        (tmp_path / "grid.csv").write_text("\n".join([header, *rows, ""]))
        config.write_text(f'[carbon]\nfile = "{tmp_path}/grid.csv"\n{more}')

    return configure


def grams_per_kwh():
    return as_json("report", 1)[0]["carbon"]["grams_per_kwh"]


def refusal():
    return kpulse_in_process("report", 1, status=1).stderr


@pytest.mark.parametrize(
    ("header", "hour"),
    [
        ("Date;Heures;Taux de Co2", "{:02d}:00"),
        ("Date;Uhr;CO2", "{}:00"),
        ("date;hour;intensity", "{}"),
        ("Date;Heure;CO2", "{}"),
    ],
)
def test_the_time_of_day_may_have_a_column_of_its_own(use, header, hour):
    use(header, [f"2026-03-01;{hour.format(h)};{10 * h}" for h in HOURS])
    assert grams_per_kwh() == pytest.approx(60)


def test_rows_that_cannot_be_told_apart_are_refused(use):
    use("date,slot,intensity", [f"2026-03-01,{h // 6},{h}" for h in HOURS])
    assert "same time and another figure" in refusal()
    use("date,hour,intensity", [f"2026-03-01,{h + 6},{h}" for h in HOURS])
    assert "from 0 to 23" in refusal()


def test_a_column_without_a_telling_name(use):
    use("time,North", [f"2026-03-01 {h:02d}:00,300" for h in HOURS])
    assert grams_per_kwh() == pytest.approx(300)
    use("time,Price", [f"2026-03-01 {h:02d}:00,300" for h in HOURS])
    assert "one of intensities" in refusal()
    two = "time,North,South", [f"2026-03-01 {h:02d}:00,300,50" for h in HOURS]
    use(*two)
    assert "carbon.column" in refusal()
    use(*two, 'column = "south"')
    assert grams_per_kwh() == pytest.approx(50)


def test_doctor_shows_how_the_file_was_read(use):
    use("time,intensity", [f"2026-03-01 {h:02d}:00,{10 * h}" for h in HOURS])
    checks = json.loads(kpulse("doctor", "--format", "json", status=1).stdout)
    (check,) = (one for one in checks if one["id"] == "configuration.carbon")
    assert "to 2026-03-02 00:00:00, in steps of 6h 00m, with a mean of 90 g/kWh" in check["message"]
    assert check["status"] == "warning"


def at_each_hour(cells):
    return [f"2026-03-01 {h:02d}:00,{cells}" for h in HOURS]


@pytest.mark.parametrize("names", ["Europe,Asia", "Bonneville Power,North", "Zone A,North"])
def test_a_region_is_not_chosen_for_what_the_others_name_resembles(use, names):
    use(f"time,{names}", at_each_hour("300,50"))
    assert "carbon.column" in refusal()


@pytest.mark.parametrize("name", ["Europe", "Costa Rica"])
def test_a_region_whose_name_begins_like_a_price(use, name):
    use(f"time,{name}", at_each_hour("300"))
    assert grams_per_kwh() == pytest.approx(300)


def test_a_choice_among_equally_named_columns_is_said(use):
    use("time,North CO2,South CO2", at_each_hour("300,50"))
    said = kpulse_in_process("report", 1).stderr
    assert "Taking North CO2, and not South CO2" in said


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("time,intensity", "0.3 kg/kWh"),
        ("time,moer,units", "661.387,lbs_co2_per_mwh"),
        ("time,intensity\nUTC,kg/kWh", "0.3"),
    ],
)
def test_the_unit_may_stand_elsewhere_than_in_the_name(use, header, cells):
    use(header, at_each_hour(cells))
    assert grams_per_kwh() == pytest.approx(300)


def test_figures_without_a_unit_that_look_like_kilograms_are_refused(use):
    use("time,North", at_each_hour("0.3"))
    assert "kg/kWh" in refusal()
    use("time,North g/kWh CO2", at_each_hour("0.3"))
    assert grams_per_kwh() == pytest.approx(0.3)


@pytest.mark.parametrize(
    ("header", "times", "more"),
    [
        ("Date,Time", "2026-03-01,{0:02d}:00-{1:02d}:00", ""),
        ("end_datetime,start_datetime", "2026-03-01 {1:02d}:00,2026-03-01 {0:02d}:00", ""),
        ("Date,Heure (UTC)", "2026-03-01,{0:02d}:00", 'timezone = "Asia/Tokyo"'),
    ],
)
def test_a_figure_holds_from_the_start_of_its_period(use, header, times, more):
    use(f"{header},CO2", [f"{times.format(h, h + 1)},{10 * h}" for h in range(11)], more)
    assert grams_per_kwh() == pytest.approx(75)


def test_an_offset_is_not_the_end_of_a_period(use):
    use("Date,Time,CO2", [f"2026-03-01,{h:02d}:00-05:00,{10 * h}" for h in range(11)])
    assert grams_per_kwh() == pytest.approx(25)
