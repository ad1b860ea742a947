"""The commands and their options. Each imports what it needs when it runs, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.progress import log, run_program

app = typer.Typer(
    help="Learn from synchronized ego and exo video. Start with: crossview init my-study",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Root = Annotated[Path, Argument(help="An Ego-Exo4D download, or a folder of takes.")]
Params = Annotated[Path | None, Option(help="A params.yaml whose values replace the defaults.")]
Units = Annotated[str | None, Option(help="Of a rig's calibration: m, cm or mm. Guessed if not given.")]
Up = Annotated[str | None, Option(help="A rig's up axis: x, y, z, -x, -y or -z. Guessed if not given.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


@app.command(epilog="Example: crossview init my-study --data ~/recordings --preset rig")
def init(
    folder: Annotated[Path, Argument(metavar="DIR", help="The workspace to make.")],
    data: Annotated[Path | None, Option(metavar="ROOT", help="Your data set. Without it, the simulated demo.")] = None,
    preset: Annotated[str, Option(help="Sizes and models: demo (quick), rig, or egoexo4d (needs a GPU).")] = "demo",
) -> None:
    """Make a workspace in which `dvc repro` runs. It has git and DVC set up."""
    from pipeline_lib.cli.workspace import make_workspace

    make_workspace(folder, data, preset)
    log.info("Made %s with the %s preset. Look over its params.yaml, then run `dvc repro` there.", folder, preset)


@app.command(epilog="Example: crossview check ~/recordings")
def check(
    root: Root,
    as_json: AsJson = False,
    skip_poses: Annotated[bool, Option("--skip-poses", help="List pose files without reading them.")] = False,
    units: Units = None,
    up: Up = None,
    params: Params = None,
) -> None:
    """Say what a data set holds and what is wrong with it. No video is decoded."""
    from pipeline_lib.cli import inspection
    from pipeline_lib.cli.templates import Defaults
    from pipeline_lib.datasets.settings import PoseSettings
    from pipeline_lib.ranking.settings import RankingSettings

    defaults = Defaults(params)
    poses = None if skip_poses else defaults.section("poses", PoseSettings, units=units, up=up)
    found = inspection.inspect(root, defaults, poses, defaults.section("ranking", RankingSettings))
    print(inspection.as_json(found) if as_json else inspection.as_text(found))
    if not found.catalog.views:
        raise InputError(root, "it has no view that can be read", "Mend the problems listed.")


@app.command(epilog="Example: crossview rank ~/recordings --out rankings.parquet --method visibility")
def rank(
    root: Root,
    out: Annotated[Path, Option(metavar="FILE.parquet", help="The table to write.")],
    method: Annotated[str | None, Option(help="paper (the default), visibility, nearest, random or reversed.")] = None,
    hand_distance: Annotated[
        float | None, Option(help="Metres from the ego camera to the hands; 0.7 by default.")
    ] = None,
    units: Units = None,
    up: Up = None,
    params: Params = None,
) -> None:
    """Rank every take's cameras at every second."""
    from pipeline_lib.cli import inspection
    from pipeline_lib.cli.templates import Defaults
    from pipeline_lib.datasets.settings import PoseSettings
    from pipeline_lib.ranking.settings import RankingSettings

    if out.suffix.lower() != ".parquet":
        raise InputError(out, "the table is written as Parquet", "End the name in .parquet.")
    defaults = Defaults(params)
    poses = defaults.section("poses", PoseSettings, units=units, up=up)
    ranking = defaults.section("ranking", RankingSettings, method=method, hand_distance=hand_distance)
    log.info("%s", inspection.write_rankings(root, inspection.inspect(root, defaults, poses, ranking), out))


@app.command(epilog="Example: crossview embed take1/*.mp4 --out features --backbone facebook/dinov2-small")
def embed(
    videos: Annotated[list[Path], Argument(metavar="VIDEO...")],
    out: Annotated[Path, Option(metavar="DIR", help="Gets one NPZ file per video.")],
    backbone: Annotated[
        str | None,
        Option(help="A hub name or folder; ResNet-18 by default. It gives its own output, at its own size."),
    ] = None,
    frames_per_second: Annotated[int | None, Option(help="Frames that go into each second's row.")] = None,
    decoder: Annotated[str | None, Option(help="pyav (the default) or decord.")] = None,
    params: Params = None,
) -> None:
    """Write one row of features per second of each video. --params reaches every option of `features`."""
    from dataclasses import replace

    from pipeline_lib.cli.embedding import embed_videos
    from pipeline_lib.cli.templates import Defaults
    from pipeline_lib.features.settings import FeatureSettings
    from pipeline_lib.runtime.machine import MachineSettings

    defaults = Defaults(params)
    settings = defaults.section(
        "features", FeatureSettings, backbone=backbone, frames_per_second=frames_per_second, decoder=decoder
    )
    if not params:  # the demo's size and pooling suit its own world, not any video
        settings = replace(settings, size=None, layers=(-1,), pooling="output")
    embed_videos(videos, out, settings, defaults.section("machine", MachineSettings))


@app.command(epilog='Example: crossview ground kitchen.mp4 "Slice the lemon" "Stir the tea"')
def ground(
    video: Annotated[Path, Argument()],
    texts: Annotated[list[str], Argument(metavar="TEXT...", help="The steps to look for.")],
    model: Annotated[Path, Option(metavar="DIR", help="A dense model's folder.")] = Path("data/models/grounding/dense"),
    ego: Annotated[bool, Option("--ego", help="The video is from a head-worn camera.")] = False,
    as_json: AsJson = False,
) -> None:
    """Find when each step happens in a video. That may be several times, once or never."""
    import json

    from pipeline_lib.cli.grounding import as_text, ground_video
    from pipeline_lib.cli.templates import Defaults
    from pipeline_lib.runtime.machine import MachineSettings

    texts = list(dict.fromkeys(texts))
    spans = ground_video(video, texts, model, Defaults().section("machine", MachineSettings), is_ego=ego)
    print(json.dumps([vars(span) for span in spans], indent=1) if as_json else as_text(spans, texts))


@app.command(epilog="Example: crossview study ablation --seeds 3 --format latex")
def study(
    names: Annotated[
        list[str],
        Argument(
            metavar="NAME...",
            help="grounding, recognition, ablation, rankings, alignment, environments, steps, dense, causes, or all.",
        ),
    ],
    seeds: Annotated[int, Option(min=1, help="How many times each variant is trained.")] = 3,
    jobs: Annotated[int, Option(min=1, help="Experiments that run side by side.")] = 1,
    shown_format: Annotated[str, Option("--format", help="What to print: markdown, csv or latex.")] = "markdown",
    metric: Annotated[str | None, Option(help="Another metric than the study's usual one, such as recall@0.7.")] = None,
    out: Annotated[Path, Option(metavar="DIR", help="Gets the tables and figures.")] = Path("studies"),
) -> None:
    """Run one of the paper's studies and print its table. Its variants are DVC experiments in this workspace."""
    from pipeline_lib.cli.studies import run_studies

    run_studies(names, seeds, jobs, shown_format, metric, out)


def main() -> None:
    run_program(app)
