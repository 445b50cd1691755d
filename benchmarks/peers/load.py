"""Reads a CSV file of numbers with pandas."""

import json
import sys
import time

import pandas as pd

if __name__ == "__main__":
    started = time.perf_counter()
    table = pd.read_csv(sys.argv[1], dtype="float64")
    print(json.dumps({"seconds": time.perf_counter() - started, "rows": len(table)}))
