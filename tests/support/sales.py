"""Simulated daily sales, which the manual's examples call sales.csv."""

import csv
import datetime
import math
import random


def write_sales(path, columns=("sales", "visits")):
    noise = random.Random(1)
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = csv.writer(file)
        rows.writerow(["date", *columns])
        for day in range(400):
            phase = 2 * math.pi * day / 7
            sales = 100 + 20 * math.sin(phase) + day / 20 + noise.gauss(0, 4)
            visits = 500 + 60 * math.cos(phase) + noise.gauss(0, 20)
            rows.writerow(
                [datetime.date(2023, 1, 1) + datetime.timedelta(day), round(sales, 1), round(visits)]
            )
    return path
