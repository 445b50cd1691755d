"""What the tests of mfp-post share."""

from html.parser import HTMLParser

from mfp_post import find_runs, open_run
from mfp_post.command import main
from mfp_post.figures import plot_run, plot_study
from mfp_post.figures.canvas import use_style
from mfp_post.study import Study

FORECAST = (
    "[run]\ntask = forecast\n[data]\npath = sales.csv\ncontext = 28\nhorizon = 7\n[train]\niterations = 3\n"
)
OSCILLATORS = ("kuramoto.in", "model.particles=400", "model.steps=20")
BANKS = ("systemic_risk.in", "control.paths=256", "control.scoring_particles=256")


def run_post(*arguments):
    return main([str(word) for word in arguments])


def draw_run(directory, *channels):
    """A run's figures by name, unrendered."""
    with use_style():
        return {plot.name: plot.figure for plot in plot_run(open_run(directory), channels)}


def draw_comparison(*directories):
    with use_style():
        return {plot.name: plot.figure for plot in plot_study(Study(find_runs(*directories)))}


def find_line(axes, label):
    """The x and y of the one line with this entry in the legend."""
    (found,) = [line for line in axes.lines if line.get_label().strip("\u200b") == label]
    return found.get_xydata().T


class Page(HTMLParser):
    def __init__(self, directory):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed((directory / "index.html").read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data
