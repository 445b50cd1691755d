"""Writes the arrays of particle snapshots with h5py, one file for each, and syncs them to the disk."""

import argparse
import json
import os
import time

import h5py
import numpy as np


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("particles", type=int)
    parser.add_argument("snapshots", type=int)
    options = parser.parse_args()
    labels, weights, x = np.random.default_rng(0).random((3, options.particles))

    started = time.perf_counter()
    for number in range(options.snapshots):
        points = np.zeros((options.particles, 3), np.float32)
        points[:, 0], points[:, 1] = labels, x
        with h5py.File(f"snapshot{number}.h5", "w") as file:
            file.update({"labels": labels, "weights": weights, "states/x": x, "points": points})
            file.flush()
            os.fsync(file.id.get_vfd_handle())
    print(json.dumps({"seconds": time.perf_counter() - started}))


if __name__ == "__main__":
    main()
