import pytest

from kempnerpulse import KpulseError
from kempnerpulse.core.config import Settings, load_settings
from tests.support import ROOT


def test_the_argument_beats_the_environment_beats_the_file(config, tmp_path, monkeypatch):
    config.write_text('store = "/from/file"')
    assert load_settings(store="/argument").store_path == "/argument"
    assert load_settings().store_path == str(tmp_path / "store")
    monkeypatch.delenv("KPULSE_STORE")
    assert load_settings().store_path == "/from/file"
    (other := tmp_path / "other.toml").touch()
    assert load_settings(str(other)).store_path == str(tmp_path / "personal/kpulse")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[energy]\npeu = 1.2", "unknown key 'energy.peu'; the nearest known one is 'energy.pue'"),
        ("pue = 1.2", "nearest known one is 'energy.pue'"),
        ("[energy]\npue = 0.9", "energy.pue must be a number of at least 1, not 0.9"),
        ("[energy]\npue = nan", "energy.pue must be a number"),
        ("[energy]\npue = true", "energy.pue must be a number"),
        ('private = "no"', "private must be true or false"),
        ('store = "kpulse"', "store must be an absolute path"),
        ("energy = 3", "energy must be a section"),
        ("\nstore = /shared", "line 2"),
    ],
)
def test_a_wrong_configuration_names_the_cause(config, text, message):
    config.write_text(text)
    with pytest.raises(KpulseError, match=message):
        load_settings()


def test_a_file_saved_on_windows(config):
    config.write_bytes('[cost]\r\ncurrency = "€"\r\n'.encode("utf-8-sig"))
    assert load_settings().cost.currency == "€"


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_another_encoding_is_refused_by_name(config, encoding):
    config.write_bytes('[cost]\ncurrency = "€"\n'.encode(encoding))
    with pytest.raises(KpulseError, match="TOML is always UTF-8"):
        load_settings()


def test_the_example_shows_the_defaults(monkeypatch):
    monkeypatch.delenv("KPULSE_STORE")
    example = load_settings(str(ROOT / "slurm/config.toml"))
    assert example == Settings(store="/shared/kpulse", user="kpulse")
