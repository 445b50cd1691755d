"""Users' files from end to end: HDF5, --check, forecast.csv, and the script that fetches the public data."""

import csv
import io
import os
import subprocess
import zipfile

import h5py
import numpy as np
import pytest
from conftest import ROOT

DECK = "[run]\ntask = forecast\n[data]\nhorizon = 2\ncontext = 4\n[train]\niterations = 1\n"
VALUES = np.random.default_rng(0).normal(size=(3, 40, 2)).cumsum(1)


def read_forecasts(result):
    with (result.directory / "forecast.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def load_channels(mfp, *arguments):
    """The channels, and their training means."""
    result = mfp(DECK, *arguments)
    return [name.decode() for name in result.read("data/channels")], result.read("data/mean"), result


@pytest.mark.parametrize("layout", ["down", "across"])
def test_an_hdf5_array(mfp, tmp_path, layout):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["x"] = VALUES if layout == "down" else VALUES.transpose(0, 2, 1)
        file["class"] = [0, 1, 0]
    names, means, _ = load_channels(mfp, "data.path=a.h5", f"data.layout={layout}")
    assert names == ["x_0", "x_1"]
    np.testing.assert_allclose(means, VALUES[:, :24].mean((0, 1)), rtol=1e-12)


def test_hdf5_tables(mfp, tmp_path):
    days = np.datetime64("2024-01-01") + np.arange(40)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["columns/date"], file["columns/p"], file["columns/q"] = [str(day) for day in days], *VALUES[0].T
        file["records"] = np.rec.fromarrays([np.arange(40) / 2, *VALUES[0].T], names="t,p,q")
        file["pandas/axis1"] = days.astype("M8[ns]").astype(np.int64)
        file["pandas/block0_items"], file["pandas/block0_values"] = np.array([b"p", b"q"]), VALUES[0]
    assert "set data.dataset" in mfp.expect_error(DECK, "data.path=a.h5")
    for group, time in {"columns": "2024-02-10", "records": "20", "pandas": "1707523200000000000"}.items():
        names, means, result = load_channels(mfp, "data.path=a.h5", f"data.dataset={group}")
        assert names == ["p", "q"]
        np.testing.assert_allclose(means, VALUES[0, :24].mean(0), rtol=1e-12)
        assert read_forecasts(result)[0]["time"] == time


def test_hdf5_limits(mfp, tmp_path):
    with h5py.File(tmp_path / "sparse.h5", "w") as file:
        file.create_dataset("x", (10**6, 10**6, 2), "f4", chunks=(1, 10, 2))
    assert "unpacks to over 250 times" in mfp.expect_error(DECK, "data.path=sparse.h5")
    with h5py.File(tmp_path / "deep.h5", "w") as file:
        file["g/" * 20 + "x"] = VALUES
    assert "deeper than the limit" in mfp.expect_error(DECK, "data.path=deep.h5")


def test_the_output_of_simulate(mfp):
    simulated = mfp(
        "[run]\ntask = simulate\n[model]\nstates = x, y\nhorizon = 2\nsteps = 40\nparticles = 8\n"
        "[record]\ntimes = 40\n"
        "[equations]\ninitial.x = normal()\ninitial.y = 0\ndrift.x = -y\ndrift.y = x\n"
    )
    states = simulated.read("trajectories/states")
    names, means, result = load_channels(mfp, f"data.path={simulated.directory}")
    assert names == ["x", "y"]
    np.testing.assert_allclose(means, states[:, :24].mean((0, 1)), atol=1e-12)
    assert [row["time"] for row in read_forecasts(result)[:4]] == ["2.05", "2.05", "2.1", "2.1"]


def test_check_says_what_was_understood(mfp, tmp_path):
    rows = [f"{k + 1};{k + 1:02}.03.2024;{'' if k == 4 else f'{k * k % 7},5'};x\n" for k in range(20)]
    (tmp_path / "a.csv").write_text("No;Datum;Umsatz;Notiz\n" + "".join(rows))
    description = " ".join(mfp(DECK, "data.path=a.csv", "--check", ranks=2).stdout.split())
    for part in (
        "series 1 of 20 rows",
        "channels 1: Umsatz",
        "left out No (a counter); Notiz (text)",
        "2024-03-01 to 2024-03-20",
        "regular, steps of 1 day",
        "missing 5% of 20 values",
        "rows 12 training, 4 validation, 4 test",
        "windows 7 training, 3 validation, 3 test",
    ):
        assert description.count(part) == 1, description


def test_forecast_csv_keeps_units_times_and_text(mfp, tmp_path):
    days = np.busday_offset("2024-01-01", np.arange(40))
    with (tmp_path / "a.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["id", "date", '=big "one"', "tiny", "flat"])
        for k, day in enumerate(days):
            table.writerow(["=SUM(A1)", day, 1e9 + k % 2, 1e-9 * (k % 2), 7.25])
        table.writerow(["lone, late", days[-1], 1e9, 0, 7.25])
    result = mfp(DECK, "data.path=a.csv", "data.series=id")
    assert "but still forecast: lone, late" in result.stdout
    rows = read_forecasts(result)
    assert [(row["series"], row["time"], row["channel"]) for row in rows] == [
        (series, time, channel)
        for series in ("'=SUM(A1)", "lone, late")
        for time in ("2024-02-26", "2024-02-27")
        for channel in ('\'=big "one"', "tiny", "flat")
    ]
    found = np.array([float(row["forecast"]) for row in rows[:6]]).reshape(2, 3)
    np.testing.assert_allclose((found - [1e9, 0, 7.25]) / [1, 1e-9, 1e-9], [[0, 0, 0], [1, 1, 0]], atol=0.1)


def test_fetching_from_a_mirror(tmp_path):
    inner = io.BytesIO()
    with zipfile.ZipFile(inner, "w") as archive:
        archive.writestr("folder/PRSA_Data_A.csv", "a")
    with zipfile.ZipFile(tmp_path / "beijing+multi+site+air+quality+data.zip", "w") as archive:
        archive.writestr("inner.zip", inner.getvalue())
    (tmp_path / "EigenWorms.zip").write_text("cut short")
    data = tmp_path / "my data"

    def fetch(*names):
        environment = os.environ | {"MFP_DATA": str(data), "MFP_MIRROR": str(tmp_path)}
        command = [ROOT / "jobs/fetch_data.sh", *names]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    completed = fetch("eigenworms", "beijing")
    assert completed.returncode == 1
    assert "could not fetch eigenworms\n" in completed.stderr
    assert sorted(path.name for path in data.rglob("*")) == ["PRSA_Data_A.csv", "beijing"]
    assert "already" in fetch("beijing").stdout
