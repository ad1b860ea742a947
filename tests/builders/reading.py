"""Reading a data set as `crossview check` does."""

from pipeline_lib.api.defaults import Defaults, overlay
from pipeline_lib.api.inspection import inspect
from pipeline_lib.datasets.settings import PoseSettings
from pipeline_lib.ranking.settings import RankingSettings


def read(root, **changes):
    defaults = Defaults()
    overlay(defaults.values, {"machine": {"workers": 1}} | changes)
    return inspect(
        root, defaults, defaults.section("poses", PoseSettings), defaults.section("ranking", RankingSettings)
    )


def orders(found, take):
    """The cameras at each second, best first."""
    by_second = {}
    for row in found.rankings.to_pylist():
        if row["take"] == take:
            by_second.setdefault(row["second"], []).append(row["camera"])
    return list(by_second.values())


def column(found, take, name):
    return [row[name] for row in found.rankings.to_pylist() if row["take"] == take]


def complaints(found, take=None):
    return "\n".join(f"{problem.camera} {problem}" for problem in found.problems if take in (None, problem.take))
