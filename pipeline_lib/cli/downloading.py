"""`crossview download`: fetching a workspace's pretrained models ahead."""

from pathlib import Path

from pipeline_lib.api.defaults import Defaults
from pipeline_lib.distillation.recognition.settings import RecognitionSettings
from pipeline_lib.features.settings import FeatureSettings
from pipeline_lib.language.settings import CaptionSettings, TextSettings
from pipeline_lib.prism.settings import PrismSettings
from pipeline_lib.runtime.hub import locate_model


def download_models(params: Path) -> None:
    defaults = Defaults(params)
    caption, composer = defaults.section("caption", CaptionSettings), defaults.section("prism", PrismSettings).composer
    names = [
        defaults.section("features", FeatureSettings).backbone,
        defaults.section("text", TextSettings).encoder,
        defaults.section("recognition", RecognitionSettings).timesformer,
        None if caption.endpoint or caption.max_model_clips == 0 else caption.model,
        None if composer.endpoint else composer.model,
    ]
    for name in dict.fromkeys(filter(None, names)):
        print(f"{name}: {locate_model(name, params.parent).folder}")
