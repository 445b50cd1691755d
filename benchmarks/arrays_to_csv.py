"""Writes the worm's NumPy array or one of the humanoid's PyTorch tensors as the CSV that its deck reads.

Usage: arrays_to_csv.py worm|humanoid SOURCE TARGET
"""

import sys

import numpy as np

WORM_SHAPE = (33600, 5)
HUMANOID_STATE = {
    "base_pos": 3,
    "base_quat": 4,
    "base_lin_vel": 3,
    "base_ang_vel": 3,
    "projected_gravity": 3,
    "dof_pos": 18,
    "dof_vel": 18,
}


def write_worm(source: str, target: str) -> None:
    modes = np.load(source)
    if modes.shape == WORM_SHAPE[::-1]:
        modes = modes.T
    if modes.shape != WORM_SHAPE:
        sys.exit(f"error: {source} has shape {modes.shape}, and the benchmark's worm has {WORM_SHAPE}")
    table = np.column_stack([np.arange(len(modes)), modes])
    np.savetxt(target, table, "%.17g", ",", header="frame,a1,a2,a3,a4,a5", comments="")


def write_humanoid(source: str, target: str) -> None:
    import torch

    states = torch.load(source, map_location="cpu", weights_only=True).detach().numpy()
    names = [f"{part}_{k}" for part, count in HUMANOID_STATE.items() for k in range(count)]
    if states.shape[2:] != (len(names),):
        sys.exit(f"error: {source} has shape {states.shape}, not (trajectories, frames, {len(names)})")
    table = np.column_stack([*np.indices(states.shape[:2]).reshape(2, -1), states.reshape(-1, len(names))])
    np.savetxt(target, table, "%.9g", ",", header=",".join(["traj", "frame", *names]), comments="")


if __name__ == "__main__":
    {"worm": write_worm, "humanoid": write_humanoid}[sys.argv[1]](*sys.argv[2:])
