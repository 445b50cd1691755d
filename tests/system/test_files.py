"""Files in the forms that agencies and libraries write: each is read correctly, or refused with its cause."""

import csv
import gzip
import re

import h5py
import numpy as np
import pytest
from conftest import ROOT

CASES = ROOT / "tests/fixtures/files"
DECK = "[run]\ntask = forecast\n[data]\nhorizon = 2\ncontext = 4\n[train]\niterations = 1\n"


def read_forecasts(result):
    with (result.directory / "forecast.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def describe_data(mfp, deck, *arguments):
    """The output of --check, with single spaces."""
    return " ".join(mfp(deck, *arguments, "--check").stdout.split())


@pytest.mark.parametrize(
    ("case", "total"),
    [
        ("nx-two-attributes", 9),
        ("nx-numpy2-weights", 4),
        ("nx-tuple-nodes", 4),
        ("mtx-leading-space", 6.5),
        ("konect-sym", 30),
    ],
)
def test_the_total_weight_of_a_network(mfp, case, total):
    assert mfp(CASES / case / "deck.in").summary["observables"]["total"] == pytest.approx(total)


def test_unweighted_ignores_timestamps(mfp):
    case = CASES / "snap-timestamps"
    result = mfp(case / "deck.in", f'graphons.G=network("{case}/edges.txt", unweighted)')
    assert result.summary["observables"]["total"] == pytest.approx(3)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("small-matrix", "adjacency matrix"),
        ("mtx-no-banner", "no Matrix Market banner"),
        ("snap-timestamps", "could be times.*unweighted"),
        ("empty-first-weight", "edges.csv:2: the edge's weight is missing"),
        ("node-table-first-row-text", 'nodes.csv:2: "about 20" in column capital'),
        ("graphml", "GraphML"),
        ("marker-9999", "-9999 to data.missing"),
        ("trends-mostly-lt1", '"<1" in column packraft.*data.missing'),
    ],
)
def test_an_error_names_its_cause(mfp, case, cause):
    assert re.search(cause, mfp.expect_error(CASES / case / "deck.in"))


@pytest.mark.parametrize(
    ("case", "times", "channels", "series_count", "last_forecast"),
    [
        ("jahr-newest-first", ["2020", "2021"], ["Umsatz"], 1, 160),
        ("yyyymm-newest-first", ["202001", "202002"], ["sales"], 1, 160),
        ("entsoe-mtu", ["14.01.2023 12:00", "14.01.2023 13:00"], ["Solar [MW]"], 1, None),
        ("timestamp-as-channel", ["202301131200", "202301131300"], ["TA"], 1, None),
        ("yyyyww", ["202252", "202301", "202302"], ["y"], 1, None),
        ("years-newest-first", ["2024", "2025"], ["value"], 12, None),
        ("comment-as-header", ["2020-01", "2020-02"], ["column3", "column4"], 1, 400),
        ("nbsp-in-id", ["2022-04-01"], ["y"], 2, None),
        ("semi-monthly", ["2024-01-01", "2024-01-15", "2024-02-01"], ["y"], 1, None),
        ("saturdays-long-gone", ["2023-01-02", "2023-01-03"], ["y"], 1, None),
        (
            "yfinance-two-tickers",
            ["2023-03-27", "2023-03-28"],
            ["Close_AAA", "Close_BBB", "Open_AAA", "Open_BBB"],
            1,
            None,
        ),
        ("year-and-day-number", ["2021-04-01", "2021-04-02"], ["Vol"], 1, None),
        ("usgs-rdb", ["2022-04-01", "2022-04-02"], ["1_00060_00003"], 1, None),
    ],
)
def test_the_times_and_channels_of_a_forecast(mfp, case, times, channels, series_count, last_forecast):
    rows = read_forecasts(mfp(CASES / case / "deck.in"))
    assert [(row["time"], row["channel"]) for row in rows] == [
        (t, c) for t in times for c in channels
    ] * series_count
    if last_forecast:
        assert float(rows[-1]["forecast"]) == pytest.approx(last_forecast, rel=0.05)


def test_year_1_is_not_2001(mfp):
    description = describe_data(mfp, CASES / "year-1-becomes-2001/deck.in")
    assert "time 0001 to 2018" in description
    assert "merged" not in description


def test_a_series_gets_no_forecast_of_a_channel_that_it_lacks(mfp):
    rows = read_forecasts(mfp(CASES / "two-downloads/deck.in"))
    assert [(row["series"], row["channel"]) for row in rows] == [("claims", "CLAIMS"), ("ten", "RATE10")]


def test_unicode_spaces_in_a_formula(mfp):
    expected = pytest.approx(1 - 0.9**10)
    assert mfp(CASES / "nbsp-in-formula/deck.in").summary["observables"]["final"] == expected
    result = mfp(CASES / "nbsp-in-formula/deck.in", "equations.drift.x=1\u2009-\u202fx")
    assert result.summary["observables"]["final"] == expected


@pytest.mark.parametrize(("old", "new"), [("sales", "units"), ("north", "nord"), ("2024-01-", "2024/01/")])
def test_corrected_names_ids_and_time_formats_are_a_new_run(mfp, tmp_path, old, new):
    text = "id,date,sales\n" + "".join(f"north,2024-01-{day:02},{day * day % 7}\n" for day in range(1, 31))
    arguments = ("data.path=a.csv", "data.series=id")
    (tmp_path / "a.csv").write_text(text)
    mfp(DECK, *arguments, output="job")
    assert "already finished" in mfp(DECK, *arguments, output="job").stdout
    (tmp_path / "a.csv").write_text(text.replace(old, new))
    assert new in (mfp(DECK, *arguments, output="job").directory / "forecast.csv").read_text()


def test_corrected_node_ids_are_a_new_run(mfp, tmp_path):
    deck = (CASES / "konect-sym/deck.in").read_text().replace("out.demo", "edges.csv")
    for name, is_finished in (("b", False), ("b", True), ("bb", False)):
        (tmp_path / "edges.csv").write_text(f"source,target\na,{name}\n{name},c\n")
        assert ("already finished" in mfp(deck, output="job").stdout) == is_finished


def test_the_log_names_nodes_that_differ_only_in_case(mfp, tmp_path):
    deck = (CASES / "konect-sym/deck.in").read_text().replace("out.demo", "edges.csv")
    (tmp_path / "edges.csv").write_text("source,target\nAnn,Bob\nBob,ann\n")
    assert '"Ann" and "ann" are different nodes' in mfp(deck, "--check").stdout


@pytest.mark.parametrize("position", [None, 0, 10])
def test_a_later_member_of_a_gzip_file_is_not_ignored(mfp, tmp_path, position):
    rows = [f"{k},{k * k % 17}.5\n".encode() for k in range(60)]
    first, second = (
        gzip.compress(b"t,v\n" + b"".join(rows[:40])),
        bytearray(gzip.compress(b"".join(rows[40:]))),
    )
    if position is not None:
        second[position] |= 0x46  # the magic number, or an invalid type of block
    (tmp_path / "a.csv.gz").write_bytes(first + second + bytes(9))
    result = mfp.run_unchecked(DECK, "data.path=a.csv.gz", "--check")
    assert ("of 60 rows" if position is None else "gzip stream is corrupt") in result.stdout + result.stderr


def write_netcdf(path, units, calendar="standard", step=1):
    """Packed temperatures [station][time] with fill values, and returns their true values."""
    stored = np.random.default_rng(0).integers(-3000, 3000, (2, 40)).astype("i2")
    stored[0, 3], stored[1, 5] = -32767, 31000
    with h5py.File(path, "w") as file:
        file["time"], file["station"] = step * np.arange(40.0), ["Oslo", "Bern"]
        file["time"].attrs.update(units=units, calendar=np.bytes_(calendar), bounds="time_bounds")
        file["time_bounds"], file["height"], file["t2m"] = np.zeros((40, 2)), [5.0, 9.0], stored
        file["t2m"].attrs.update(
            scale_factor=0.01, add_offset="280.0", _FillValue=np.int16(-32767), valid_max=np.int16(30000)
        )
        for name in ("time", "station"):
            file[name].make_scale()
        for name, axis, scale in (("t2m", 0, "station"), ("t2m", 1, "time"), ("height", 0, "station")):
            file[name].dims[axis].attach_scale(file[scale])
    return np.where(abs(stored) > 30000, np.nan, 280 + 0.01 * stored)


def test_netcdf_packing_fill_values_and_dimensions(mfp, tmp_path):
    expected = write_netcdf(tmp_path / "a.nc", "hours since 1900-01-01 00:00:0.0", step=6)
    result = mfp(DECK, "data.path=a.nc", "forecast.refit=false")
    assert result.read("data/mean") == pytest.approx([np.nanmean(expected[:, :24])], rel=1e-12)
    first_rows = [(row["series"], row["time"], row["channel"]) for row in read_forecasts(result)[::2]]
    assert first_rows == [(station, "1900-01-11 00:00:00", "t2m") for station in ("Bern", "Oslo")]


@pytest.mark.parametrize(
    ("units", "calendar", "step", "expected"),
    [
        ("days since 2024-02-01", "noleap", 1, "2024-02-01 to 2024-03-12"),
        ("days since 2000-01-16", "360_day", 30, "2000-01-16 to 2003-04-16"),
        ("days since 1500-02-20", "gregorian", 1, "1500-03-01 to 1500-04-09"),
        ("Months Since 1960-01-01", "360", 1, "1960-01-01 to 1963-04-01"),
        (
            "minutes since 2024-01-01T06:00 -03:30",
            "standard",
            1,
            "06:00:00-03:30 to 2024-01-01 06:39:00-03:30",
        ),
        ("days since 2024-01-01", "all_leap", 1, "data.time = row"),
    ],
)
def test_netcdf_time_units(mfp, tmp_path, units, calendar, step, expected):
    write_netcdf(tmp_path / "a.nc", units, calendar, step)
    result = mfp.run_unchecked(DECK, "data.path=a.nc", "--check")
    assert expected in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("start", "unit", "attributes", "expected"),
    [
        ("1965-03-01", "ns", {"kind": "datetime64"}, "1965-03-01 to 1965-04-09"),
        ("1965-03-01", "s", {"kind": "datetime64[s]", "tz": "N."}, "1965-03-01 to 1965-04-09"),
        ("2024-01-01T05", "us", {"kind": "datetime64[us]", "tz": "EST5"}, "2024-01-01 00:00:00-05:00 to"),
    ],
)
def test_the_index_of_a_pandas_frame(mfp, tmp_path, start, unit, attributes, expected):
    times = np.datetime64(start, unit) + np.arange(40) * np.timedelta64(1, "D")
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["frame/axis1"] = times.astype(np.int64)
        file["frame/axis1"].attrs.update({name: np.bytes_(value) for name, value in attributes.items()})
        file["frame/block0_items"], file["frame/block0_values"] = np.array([b"p"]), np.sin(np.c_[:40])
    assert expected in describe_data(mfp, DECK, "data.path=a.h5")


@pytest.mark.parametrize(
    ("index", "kind", "column", "expected"),
    [
        (202301 + np.arange(36) // 12 * 100 + np.arange(36) % 12, "integer", b"p", "202301 to 202512"),
        (738886 + np.arange(36), "date", b"p", "2024-01-01 to 2024-02-05"),
        (np.arange(36), "integer", b"year", "column year of frame/block0_values may be the time"),
    ],
)
def test_a_pandas_index_of_integers(mfp, tmp_path, index, kind, column, expected):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["frame/axis1"] = index
        file["frame/axis1"].attrs["kind"] = np.bytes_(kind)
        file["frame/block0_items"], file["frame/block0_values"] = np.array([column]), np.sin(np.c_[:36])
    result = mfp.run_unchecked(DECK, "data.path=a.h5", "--check")
    assert expected in result.stdout + result.stderr


def test_a_group_of_vectors_is_a_table(mfp, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["shop"], file["Anno"] = ["a", "b"] * 30, np.repeat(np.arange(2019, 1989, -1), 2)
        file["v"] = np.sin(np.arange(60))
    description = describe_data(mfp, DECK, "data.path=a.h5", "data.series=shop")
    assert "series 2 of 30 rows: a, b channels 1: v" in description
    assert "time 1990 to 2019" in description


def test_a_compressed_array_with_chunks_across_series(mfp, tmp_path):
    values = np.random.default_rng(0).normal(size=(300, 2000, 2))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", data=values, chunks=(70, 500, 1), compression="gzip", compression_opts=1)
    result = mfp(DECK, "data.path=a.h5", "data.split=20,4,4", "forecast.refit=false")
    assert result.read("data/mean") == pytest.approx(values[:, :20].mean((0, 1)), abs=1e-12)
