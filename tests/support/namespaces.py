"""Private Linux namespaces, in which a test can mount file systems of its own."""

import subprocess

import pytest


def require_namespaces(*options):
    """Skips the test unless `unshare` accepts the options."""
    if subprocess.run(["unshare", *options, "true"], capture_output=True, check=False).returncode:
        pytest.skip(f"this user cannot run unshare {' '.join(options)}")


def wrap_in_mount_namespace(setup, command):
    """Returns a command that runs the shell line `setup` and then `command` in a mount namespace."""
    require_namespaces("--map-root-user", "--mount")
    return ["unshare", "--map-root-user", "--mount", "sh", "-c", f'{setup} && exec "$@"', "sh", *command]
