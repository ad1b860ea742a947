"""The commands that make and look after a workspace."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pipeline_lib.cli.commands.options import AsJson
from pipeline_lib.runtime.progress import log


def init(
    folder: Annotated[Path, Argument(metavar="DIR", help="The workspace to make.")],
    data: Annotated[Path | None, Option(metavar="ROOT", help="Your data set. Without it, the simulated demo.")] = None,
    preset: Annotated[str, Option(help="Sizes and models: demo (quick), rig, or egoexo4d (needs a GPU).")] = "demo",
) -> None:
    """Make a workspace in which `dvc repro` runs. It has git and DVC set up."""
    from pipeline_lib.cli.workspace import make_workspace

    make_workspace(folder, data, preset)
    log.info("Made %s with the %s preset. Look over its params.yaml, then run `dvc repro` there.", folder, preset)


def upgrade(
    preset: Annotated[str, Option(help="For new models' sizes, and to compare with: demo, rig or egoexo4d.")] = "demo",
) -> None:
    """Bring this workspace up to date. It refreshes dvc.yaml, adds new parameters, and changes no result."""
    from pipeline_lib.cli.upgrading import upgrade_workspace

    log.info("%s", "\n".join(upgrade_workspace(Path.cwd(), preset)))


def download() -> None:
    """Download the models that params.yaml names. After that the pipeline runs with no network."""
    from pipeline_lib.cli.upkeep import download_models

    download_models(Path("params.yaml"))


def export(
    model: Annotated[Path, Argument(help="A trained model's folder.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder, to give to --model anywhere.")],
) -> None:
    """Copy a model with the pretrained ones that it rests on. The copy needs no network and no workspace."""
    from pipeline_lib.cli.exporting import export_model

    log.info("Wrote %s, with %s.", out, " and ".join(export_model(model, out)) or "no pretrained model")


def store(
    prune: Annotated[bool, Option("--prune", help="Remove what is stale. That costs only time.")] = False,
    days: Annotated[float, Option(min=0, help="An item is stale if it has not been used for so long.")] = 30,
    kind: Annotated[list[str] | None, Option(help="Only this kind is stale. By default all but replies.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show the size of this workspace's store, or prune it."""
    from pipeline_lib.cli.printing import show
    from pipeline_lib.cli.upkeep import prune_store

    show(prune_store(Path("params.yaml"), days, kind or [], prune=prune), as_json)


def study(
    names: Annotated[
        list[str],
        Argument(
            metavar="NAME...",
            help="Of few labels: labels, teacher, scarce. Of distillation: grounding, recognition, context, ablation, "
            "rankings, alignment, environments, steps, dense, folds, causes. "
            "Of PRISM: objectives, direct, views, captions, input. Of sub-actions: subactions, ude. Or all.",
        ),
    ],
    seeds: Annotated[int, Option(min=1, help="How many times each variant is trained.")] = 3,
    jobs: Annotated[int, Option(min=1, help="Experiments that run side by side.")] = 1,
    shown_format: Annotated[str, Option("--format", help="What to print: markdown, csv or latex.")] = "markdown",
    metric: Annotated[str | None, Option(help="Another metric than the study's usual one, such as recall@0.7.")] = None,
    out: Annotated[Path, Option(metavar="DIR", help="Gets the tables and figures.")] = Path("studies"),
) -> None:
    """Run a study and print its table. Its variants are DVC experiments in this workspace."""
    from pipeline_lib.cli.studies import run_studies

    run_studies(names, seeds, jobs, shown_format, metric, out)
