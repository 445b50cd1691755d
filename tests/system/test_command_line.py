"""Options, help, and the one message with which a mistake ends."""

import subprocess

import pytest
from conftest import BUILD, ROOT
from support.tasks import BANKS, OSCILLATORS, SALES, TASKS, assert_same


def ask(*arguments):
    return subprocess.run([BUILD / "mfp_hpc", *arguments], capture_output=True, text=True, check=False)


def test_help_and_version():
    assert ask("--version").stdout.startswith("mfp_hpc 0.")
    usage = ask("--help")
    assert usage.returncode == 0
    assert all(word in usage.stdout for word in ("usage:", "forecast", "equations"))
    assert "wall_limit" in ask("--help", "run").stdout
    assert "the nearest is [train]" in ask("--help", "trian").stderr


def test_the_key_reference_is_current():
    page = (ROOT / "doc/keys.md").read_text()
    assert page == ask("--help", "markdown").stdout, "run: build/mfp_hpc --help markdown > doc/keys.md"


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ([], "no deck is given"),
        (["--chek", "deck.in"], "there is no option --chek"),
        (["absent.in"], "cannot read the deck absent.in"),
        (["/dev/null", "model.steps", "=", "3"], "expected section.key=value"),
    ],
)
def test_a_wrong_command_line(arguments, cause):
    result = ask(*arguments)
    assert result.returncode == 1
    assert cause in result.stderr


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(
    "deck, override, cause",
    [
        (SALES + "[data]\nhorzion = 3\n", "run.seed=1", "no key data.horzion; the nearest is data.horizon"),
        (SALES, "train.batch=many", "command line: train.batch must be a whole number"),
        (SALES, "data.path=absent.csv", "absent.csv"),
        (SALES, "train.learning_rate=1e30", "diverged"),
        (BANKS, "train.learning_rate=1e30", "diverged"),
    ],
    ids=["key", "value", "file", "forecast diverges", "control diverges"],
)
def test_a_mistake_ends_in_one_message(mfp, deck, override, cause, ranks):
    assert cause in mfp.expect_error(deck, override, ranks=ranks)
    assert not list(mfp.working_directory.glob("*/model.h5"))


@pytest.mark.parametrize("ranks", [1, 3])
def test_an_output_directory_that_cannot_be_made(mfp, ranks):
    (mfp.working_directory / "file").touch()
    assert "cannot create the output folder" in mfp.expect_error(OSCILLATORS, output="file/job", ranks=ranks)


@pytest.mark.parametrize("task", TASKS)
def test_check_describes_and_writes_nothing(mfp, task):
    result = mfp(TASKS[task][0], "--check")
    assert "Memory for arrays on 1 rank" in result.stdout
    assert not result.directory.exists()


def test_petsc_options_pass_through(mfp):
    assert "forward" in mfp(OSCILLATORS, "-log_view", ":events.txt").stdout
    assert "forward" in (mfp.working_directory / "events.txt").read_text()


def test_a_deck_as_people_type_it(mfp):
    typed = OSCILLATORS.replace("particles = 500", "Particles: 5e2  # enough").replace("[model]", "[ MODEL ]")
    path = mfp.working_directory / "my decks" / "first try.in"
    path.parent.mkdir()
    path.write_bytes(b"\xef\xbb\xbf" + typed.replace("\n", " \r\n\t").encode())
    assert_same(mfp(path), mfp(OSCILLATORS))
