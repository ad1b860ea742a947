"""Each library's models, against that library's own preprocessing and forward pass."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from pipeline_lib.features.extractor import Extractor, VideoJob
from pipeline_lib.features.settings import PatchSettings
from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.hub import locate_model
from pipeline_lib.storage.shards import open_shard
from pipeline_lib.video import sample_frames
from pipeline_lib.video.writing import write_video
from tests.builders.settings import MACHINE, params

OWN = params(features={"size": None, "fit": "crop", "layers": [-1], "pooling": "output"}).features
IMAGE_MODELS = ["resnet", "timm_vit", "open_clip", "vit_classifier", "dinov2", "convnext", "clip", "siglip", "naflex"]


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    """Smooth, so that two libraries' resizing agrees; and unlike itself from frame to frame."""
    random, path = np.random.default_rng(0), tmp_path_factory.mktemp("video") / "a.mp4"
    coarse = random.integers(0, 256, (6, 2, 2, 3), dtype=np.uint8)
    write_video(path, (np.asarray(Image.fromarray(each).resize((180, 180), Image.BILINEAR)) for each in coarse), 2)
    return path


def extractor(folder, **changes):
    return Extractor(locate_model(str(folder), folder), replace(OWN, **changes), MACHINE)


def extract(folder, video, **changes):
    [(_, outcome)] = extractor(folder, **changes).extract([VideoJob(video)])
    outcome.shard.save(video.with_suffix(".npz"))
    return np.array(open_shard(video.with_suffix(".npz")), np.float32)


@torch.no_grad()
def by_its_library(name, folder, images):
    if name in ("resnet", "timm_vit"):
        import timm

        model = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()
        return model(
            torch.stack(list(map(timm.data.create_transform(**timm.data.resolve_model_data_config(model)), images)))
        )
    if name == "open_clip":
        import open_clip

        model, _, transform = open_clip.create_model_and_transforms(f"local-dir:{folder}")
        return model.eval().encode_image(torch.stack(list(map(transform, images))))
    from transformers import AutoImageProcessor, AutoModel

    model, inputs = (
        AutoModel.from_pretrained(folder),
        AutoImageProcessor.from_pretrained(folder)(images, return_tensors="pt"),
    )
    if hasattr(model, "get_image_features"):
        return model.get_image_features(**inputs).pooler_output
    return model(**inputs).last_hidden_state[:, 0] if name == "vit_classifier" else model(**inputs).pooler_output


def assert_agree(ours, theirs):
    """The two resize differently, so the error must be small beside the difference between two seconds."""
    assert ours.shape == theirs.shape
    assert np.abs(ours - theirs).mean() < 0.12 * np.abs(theirs - np.roll(theirs, 1, axis=0)).mean()


@pytest.mark.parametrize("name", IMAGE_MODELS)
def test_image_models_give_what_their_library_gives(tiny, video, name):
    images = [Image.fromarray(frame) for frame in sample_frames(video)]
    assert_agree(extract(tiny(name), video), by_its_library(name, tiny(name), images).numpy())


@pytest.mark.parametrize("name", IMAGE_MODELS)
def test_any_layers_at_a_wide_size(tiny, name):
    dims = [extractor(tiny(name), size=(96, 64), layers=layers, pooling="max").dim for layers in [(0,), (-1,), (0, -1)]]
    assert dims[0] + dims[1] == dims[2] == extractor(tiny(name), layers=(0, -1), pooling="foreground").dim / 2


@pytest.mark.parametrize("name", IMAGE_MODELS)
def test_the_same_pass_gives_patch_tokens_without_class_tokens(tiny, video, name):
    own = extractor(tiny(name))
    [positions] = {
        layer.shape[2] for layer in own.encode([np.zeros((1, *own.framing.size[::-1], 3), np.uint8)]).patches
    }
    assert positions > 1 and round(positions**0.5) ** 2 == positions
    [(_, outcome)] = own.extract([VideoJob(video, PatchSettings(grid=(2, 2), foreground=False, keep="all"))])
    outcome.patches.save(video.with_suffix(".npz"))
    assert open_shard(video.with_suffix(".npz")).shape == (3, 4 * own.patch_channels)


@pytest.mark.parametrize("name", ["videomae", "timesformer", "vjepa2"])
def test_video_models_see_the_frames_around_each_second(tiny, video, name):
    from transformers import AutoImageProcessor, AutoModel, AutoVideoProcessor

    frames, model = list(sample_frames(video, 2)), AutoModel.from_pretrained(tiny(name))
    processor = (AutoVideoProcessor if name == "vjepa2" else AutoImageProcessor).from_pretrained(tiny(name))
    clips = [[frames[index] for index in indices] for indices in ([0, 0, 1, 2], [1, 2, 3, 4], [3, 4, 5, 5])]
    with torch.no_grad():
        states = model(**processor(clips, return_tensors="pt")).last_hidden_state
    expected = states[:, 0] if name == "timesformer" else states.mean(dim=1)
    assert_agree(extract(tiny(name), video, frames_per_second=2), expected.numpy())


def test_several_frames_a_second_are_averaged_for_an_image_model(tiny, video):
    images = [Image.fromarray(frame) for frame in sample_frames(video, 2)]
    expected = by_its_library("clip", tiny("clip"), images).unflatten(0, (3, 2)).mean(dim=1)
    assert_agree(extract(tiny("clip"), video, frames_per_second=2), expected.numpy())


@pytest.mark.parametrize("name", ["resnet", "open_clip", "dinov2"])
def test_a_layer_that_the_model_lacks_is_refused_before_any_video(tiny, name):
    with pytest.raises(InputError, match="cannot be used as a backbone with this size, these layers"):
        extractor(tiny(name), layers=(0, 40), pooling="mean")


def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"neither config\.json nor open_clip_config\.json"):
        extractor(tmp_path)


def test_a_model_that_cannot_be_had_gets_one_sentence(tmp_path, monkeypatch):
    def unreachable(*args, **options):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.snapshot_download", unreachable)
    with pytest.raises(InputError, match=r"someone/model: there is no such model folder.*cannot be downloaded"):
        locate_model("someone/model", tmp_path)
