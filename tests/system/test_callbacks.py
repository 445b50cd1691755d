"""examples/callbacks.c against the same model in closed form."""

import pytest
from conftest import ROOT

DECK = ROOT / "examples" / "callbacks.in"
# Cardano's formula solves the pipe's cubic.
CLOSED_FORM = (
    "equations.head=mean(G, x) - x",
    "equations.root=sqrt(head^2/4 + 1/27)",
    "equations.drift.x=a + (root + head/2)^(1/3) - (root - head/2)^(1/3)",
    "equations.running_cost=if(t < 0.25, 0.1, if(t < 0.5, 0.4, if(t < 0.75, 0.2, 0.3)))*a^2 + (x - 1)^2",
)


@pytest.mark.parametrize(
    ("settings", "key"),
    [
        ("run.task=simulate equations.policy.a=1-x model.scheme=split model.tolerance=1e-8", "cost"),
        ("train.iterations=5", "loss"),
    ],
)
def test_callbacks_act_as_their_formulas(mfp, settings, key):
    settings = (*settings.split(), "model.particles=64")
    called = mfp(DECK, *settings, program="example_callbacks", ranks=2)
    assert called.summary[key] == pytest.approx(mfp(DECK, *settings, *CLOSED_FORM).summary[key], rel=1e-5)


def test_the_plain_program_names_a_callback_that_it_lacks(mfp):
    assert "unknown function 'flow'" in mfp.expect_error(DECK)
