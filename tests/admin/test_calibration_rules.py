"""The pure parts of a calibration: what it tries, and what it concludes from timings."""

import random

import pytest
from pytest import approx

from kempnerpulse.admin.calibration.selection import (
    AGAIN,
    BUILTIN,
    NO_SAMPLER,
    scaled,
    select,
    slowdown,
    too_noisy,
    validate,
)
from kempnerpulse.admin.calibration.trial import finest_interval_seconds, scaled_slowdowns
from kempnerpulse.calibration.controller import (
    LEVELS,
    MAX_CANDIDATES,
    ORDER,
    AllocationClass,
    Candidate,
    Topology,
    candidates,
    nested,
)
from kempnerpulse.sampler.tuning import CHOICES, Tuning, fingerprint
from kempnerpulse.sources.host.topology import describe_machine


def timed(chance, factors, rounds=3, sigma=0.005, drift=0.0):
    """Interleaved rounds on a machine that slows by `drift` with every turn."""
    factors, found, turn = {BUILTIN: 1, AGAIN: 1} | factors, [], 0
    for _ in range(rounds):
        found.append({})
        for name in chance.sample(list(factors), len(factors)):
            pace = factors[name] * (1 + drift) ** (turn := turn + 1)
            found[-1][name] = {w: pace * chance.lognormvariate(0, sigma) for w in "xyz"}
    return found


def published(chance, factors, **machine):
    winner = select(timed(chance, factors, **machine)).winner
    if (
        winner
        and validate(timed(chance, {winner: factors[winner]}, **machine), winner)["confirmed"]
    ):
        return winner
    return None


@pytest.mark.parametrize("drift", [0, 0.003, -0.003])
def test_a_planted_winner_is_found(drift):
    chance, factors = random.Random(1), {"same": 1, "good": 0.95, "best": 0.9, "bad": 1.1}
    assert {published(chance, factors, drift=drift) for _ in range(100)} == {"best"}


@pytest.mark.parametrize("sigma", [0, 0.001, 0.01, 0.2])
@pytest.mark.parametrize("drift", [0, 0.01, -0.01])
def test_noise_and_drift_alone_pick_nothing(sigma, drift):
    chance, equals = random.Random(2), dict.fromkeys("abc", 1)
    assert {published(chance, equals, sigma=sigma, drift=drift) for _ in range(300)} == {None}


def test_one_round_within_the_noise_bars_a_candidate():
    rounds = timed(random.Random(3), {"a": 0.5}, sigma=0)
    assert select(rounds).winner == "a"
    assert select(rounds[:2]).winner is None
    rounds[0][AGAIN] = dict.fromkeys("xyz", 1.04)
    rounds[2]["a"] = dict.fromkeys("xyz", 0.97)
    assert select(rounds)[:2] == (None, approx(0.04))


def test_a_daemon_that_wakes_now_and_then_does_not_make_a_machine_noisy():
    rounds, verdicts = timed(random.Random(3), {}, rounds=6), []
    for one in rounds[:3]:
        one[AGAIN]["z"] *= 1.5
        verdicts.append(too_noisy(rounds))
    assert verdicts[:2] == [None, None]
    assert "over 5% in 3 of 6 rounds" in verdicts[2]


def test_a_winner_must_not_buy_its_gain_from_one_workload():
    rounds = timed(random.Random(4), {"a": 0.8}, sigma=0)
    rounds[1]["a"]["z"] = 1.05
    validation = validate(rounds, "a")
    assert select(rounds).winner == "a"
    assert (validation["confirmed"], validation["lost_workloads"]) == (False, ["z"])


@pytest.mark.parametrize("truth", [0, 0.05])
def test_the_slowdowns_interval_holds_the_truth_19_times_in_20(truth):
    chance, alone = random.Random(5), {NO_SAMPLER: 1 / (1 + truth)}
    found = [slowdown(timed(chance, alone, rounds=6), BUILTIN, "x") for _ in range(500)]
    assert 460 <= sum(one["low_fraction"] <= truth <= one["high_fraction"] for one in found) <= 490
    assert sum(one["below_noise"] for one in found) == approx(0 if truth else 487, abs=10)


def test_a_slowdown_scales_by_the_time_that_each_sample_takes():
    # Samples of 50 ms take half of the time at 10 Hz, and a twentieth at 1 Hz.
    measured = slowdown(timed(random.Random(6), {NO_SAMPLER: 0.5}, sigma=1e-5), BUILTIN, "x")
    at_1_hz = scaled(measured, 0.1)
    assert at_1_hz["low_fraction"] < at_1_hz["fraction"] < at_1_hz["high_fraction"]
    assert at_1_hz["high_fraction"] == approx(1 / 19, rel=1e-3)
    found = scaled_slowdowns({"interval_seconds": 0.1, "workloads": {"x": measured}}, [1, 0.1, 1])
    assert found == [{"interval_seconds": 1, "workloads": {"x": at_1_hz}}]


def test_the_finest_interval_fits_the_budget_and_the_drivers_waits():
    calls = [{"slow": False, "wall_seconds": 0.25}, {"slow": True, "wall_seconds": 9}]
    probes = {"tick_cpu_seconds": 0.025, "collectors": calls}
    assert [finest_interval_seconds(probes, cores) for cores in (0.02, 1, 0)] == [1.3, 0.3, None]


@pytest.mark.parametrize("level", LEVELS.values(), ids=LEVELS)
def test_candidates_are_distinct_settings_that_the_sampler_accepts(level):
    tunings = [candidate.tuning for candidate in candidates(level, AllocationClass(8))]
    assert len({Tuning(), *tunings}) == 1 + len(tunings) <= 1 + MAX_CANDIDATES
    for name, allowed in CHOICES.items():
        assert {getattr(Tuning(), name)} < {getattr(t, name) for t in [Tuning(), *tunings]}
        assert all(getattr(tuning, name) in allowed for tuning in tunings)
    assert {c.placement for c in candidates(level, AllocationClass(1))} == {None}
    assert "first" not in {c.placement for c in candidates(level, AllocationClass(8), 8, 4)}


def test_levels_deepen():
    assert [LEVELS[name].budget for name in sorted(ORDER, key=ORDER.get)] == [30, 120, 420]


def test_a_childs_environment_is_clean():
    base = {"PATH": "/bin", "LD_PRELOAD": "x", "OMP_NUM_THREADS": "9", "KPULSE_STORE": "/s"}
    env = Candidate(placement="last").environment(base)
    assert env.keys() == {"PATH", "KPULSE_CANDIDATE"}
    assert '"last"' in env["KPULSE_CANDIDATE"]


def test_the_fingerprint_tells_processors_boards_and_drivers_apart(tmp_path):
    def after(path, text):
        (path := tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return fingerprint(describe_machine(Topology(), str(tmp_path), str(tmp_path)))

    arm = f"processor : 0\nFeatures : {'sve ' * 150}\nCPU implementer : 0x41\nCPU part : "
    found = [
        after("cpuinfo", f"{arm}0xd4f\n"),
        after("cpuinfo", f"{arm}0xd40\n"),
        after("bus/pci/drivers/nvidia/0000:01:00.0/device", "0x2330"),
        after("module/nvidia/version", "580.1"),
    ]
    assert len(set(found)) == 4
    assert after("cpuinfo", f"{arm}0xd40\n\nprocessor : 1\nCPU part : 0x") == found[-1]


def test_nested_allocations_follow_the_kernels_topology(tmp_path):
    def write(path, text):
        (path := tmp_path / "devices/system" / path).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")

    write("cpu/online", "0-15")
    for cpu in range(16):  # Two sockets of four cores; CPU n + 8 is the twin of n.
        socket, l3 = cpu % 8 // 4 * 4, cpu % 8 // 2 * 2
        whole = f"{socket}-{socket + 3},{socket + 8}-{socket + 11}"
        write(f"cpu/cpu{cpu}/topology/core_siblings_list", whole)
        write(f"node/node{socket // 4}/cpulist", whole)
        write(f"cpu/cpu{cpu}/cache/index3/shared_cpu_list", f"{l3}-{l3 + 1},{l3 + 8}-{l3 + 9}")
    write("node/node2/cpulist", "")  # Memory only.
    topology = Topology.read(str(tmp_path))
    assert topology.classify(range(16)) == (16, 4, 2, 2)
    assert nested(topology, range(16)) == [(0, 1, 2, 3, 8, 9, 10, 11), (0, 1, 8, 9)]
    assert nested(topology, [5, 6, 7]) == [(5,)]
    assert nested(topology, [0, 1]) == []
    assert Topology.read(str(tmp_path / "absent")).classify([0, 1]) == (2, 1, 1, 1)
