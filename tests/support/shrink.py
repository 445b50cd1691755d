"""Stands in for mfp_hpc and mpirun in the test of the manual:  shrink.py NAME ARGUMENT ...

It checks a run as it is written, and then makes it small, in the directory that the full run would have.
"""

import os
import re
import subprocess
import sys

PROGRAM = os.environ["MFP_PROGRAM"]
SMALL = """train.iterations=3 model.particles=256 operator.test_laws=8 control.paths=256
    control.scoring_particles=256 control.test_laws=2 control.response_iterations=2""".split()  # noqa: SIM905


def shrink_arguments(arguments):
    if {"--help", "--version", "--check"} & set(arguments):
        return arguments
    check = subprocess.run([PROGRAM, *arguments, "--check"], capture_output=True, text=True, check=False)
    if check.returncode:
        return arguments
    directory = re.search(r"The run would write to (.*)\.$", check.stdout, re.MULTILINE)[1]
    return [*arguments, *SMALL, *os.environ.get("MFP_SHRINK", "").split(), f"run.output={directory}"]


name, *arguments = sys.argv[1:]
launcher = []
if name == "mpirun":
    launcher = [os.environ["MFP_MPIEXEC"], "-n", str(min(2, int(arguments[arguments.index("-n") + 1])))]
    arguments = arguments[[os.path.basename(word) for word in arguments].index("mfp_hpc") + 1 :]
command = [*launcher, PROGRAM, *shrink_arguments(arguments)]
os.execv(command[0], command)
