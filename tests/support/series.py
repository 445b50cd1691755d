"""Small series for forecasting tests."""

import csv

import numpy as np

# Two views keep a run short: one that is steered by an agent, and one that is not.
QUICK = ("forecast.views=mixed,own", "forecast.branch_size=0.25", "train.batch=16")


def make_forecast_deck(horizon, path="data.csv"):
    return f"[run]\ntask = forecast\n[data]\npath = {path}\nhorizon = {horizon}\n"


def write_table(path, **columns):
    """NaN is written as an empty cell."""
    with open(path, "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        rows = zip(*(np.asarray(column).tolist() for column in columns.values()), strict=True)
        writer.writerows(["" if cell != cell else cell for cell in row] for row in rows)


def make_waves(rows=300, noise=0.1, seed=0):
    """Columns t, a and b: two noisy waves."""
    t = np.arange(rows)
    errors = np.random.default_rng(seed).normal(0, noise, (2, rows))
    return {"t": t, "a": 10 + np.sin(t / 2) + errors[0], "b": np.cos(t / 5) + errors[1]}


def read_future(result, column="forecast", **where):
    """A column of forecast.csv, in the rows that match."""
    with (result.directory / "forecast.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if where.items() <= row.items()]
    return np.array([float(row[column]) for row in rows])
