"""Small models with random weights, saved as each library saves them."""

import json
import string

SIZES = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
PICTURE = {"image_size": 32, "patch_size": 8}
SQUARE = {"height": 32, "width": 32}
CROPPED = {"size": {"shortest_edge": 36}, "crop_size": SQUARE, "do_center_crop": True}


def save(name, folder):
    import torch

    torch.manual_seed(0)
    folder.mkdir(parents=True)
    if name in ("resnet", "timm_vit"):
        _save_timm("test_resnet" if name == "resnet" else "test_vit", folder)
    elif name == "open_clip":
        _save_open_clip(folder)
    else:
        for part in _transformers_parts(name):
            part.save_pretrained(folder)


def _save_timm(architecture, folder):
    import timm
    from timm.models._hub import save_for_hf

    save_for_hf(timm.create_model(architecture), folder, safe_serialization=True)


def _save_open_clip(folder):
    import open_clip
    from safetensors.torch import save_file

    config = {
        "embed_dim": 12,
        "vision_cfg": PICTURE | {"layers": 2, "width": 16, "head_width": 8},
        "text_cfg": {"context_length": 4, "vocab_size": 10, "width": 8, "heads": 1, "layers": 1},
    }
    save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    preprocessing = {"mean": [0.2, 0.4, 0.6], "std": [0.3, 0.2, 0.4]}
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config, "preprocess_cfg": preprocessing}))


def _tokenizer(**options):
    """Spells every word."""
    from transformers import BertTokenizer

    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase, *string.digits]
    tokens += [f"##{letter}" for letter in string.ascii_lowercase]
    return BertTokenizer(vocab={token: number for number, token in enumerate(tokens)}, **options)


def _transformers_parts(name):
    import transformers as t

    text = SIZES | {"vocab_size": 70, "max_position_embeddings": 128}
    vision, towers = SIZES | PICTURE, {"text_config": text, "vision_config": SIZES | PICTURE}
    match name:
        case "bert":
            return t.BertModel(t.BertConfig(**text)), _tokenizer()
        case "writer":
            model = t.LlamaForCausalLM(t.LlamaConfig(**text | {"vocab_size": 67, "max_position_embeddings": 512}))
            model.generation_config.suppress_tokens = [0, 1, 2, 3, 4]
            return model, _tokenizer()
        case "vit_classifier":
            return t.ViTForImageClassification(t.ViTConfig(**vision)), t.ViTImageProcessor(size=SQUARE)
        case "dinov2":
            return t.Dinov2WithRegistersModel(t.Dinov2WithRegistersConfig(**vision)), t.BitImageProcessor(**CROPPED)
        case "convnext":
            config = t.ConvNextConfig(num_stages=2, hidden_sizes=[8, 24], depths=[1, 1])
            return t.ConvNextModel(config), t.ConvNextImageProcessor(size={"shortest_edge": 32})
        case "clip":
            return t.CLIPModel(t.CLIPConfig(**towers, projection_dim=12)), t.CLIPImageProcessor(**CROPPED), _tokenizer()
        case "siglip":
            return t.SiglipModel(t.SiglipConfig(**towers)), t.SiglipImageProcessor(size=SQUARE), _tokenizer()
        case "naflex":
            config = t.Siglip2Config(text_config=text, vision_config=SIZES | {"patch_size": 8, "num_patches": 16})
            return t.Siglip2Model(config), t.Siglip2ImageProcessor(patch_size=8, max_num_patches=16)
        case "videomae":
            config = t.VideoMAEConfig(**vision, num_frames=4)
            return t.VideoMAEForVideoClassification(config), t.VideoMAEImageProcessor(**CROPPED)
        case "timesformer":
            config = t.TimesformerConfig(**vision, num_frames=4)
            return t.TimesformerForVideoClassification(config), t.VideoMAEImageProcessor(**CROPPED)
        case "vjepa2":
            predictor = {"pred_hidden_size": 24, "pred_num_attention_heads": 2, "pred_num_hidden_layers": 1}
            config = t.VJEPA2Config(**SIZES, **predictor, crop_size=32, patch_size=8, frames_per_clip=4)
            return t.VJEPA2Model(config), t.VJEPA2VideoProcessor(crop_size=32)
        case "captioner":
            tokenizer = _tokenizer(extra_special_tokens={"image_token": "<image>"})
            template = "{% for part in messages[0].content %}{{ part.text or '<image>' }} {% endfor %}"
            processor = t.LlavaProcessor(
                t.CLIPImageProcessor(**CROPPED), tokenizer, 8, "default", template, num_additional_image_tokens=1
            )
            language = t.LlamaConfig(**text | {"vocab_size": len(tokenizer), "max_position_embeddings": 512})
            config = t.LlavaConfig(
                vision_config=t.CLIPVisionConfig(**vision),
                text_config=language,
                image_token_index=tokenizer.image_token_id,
            )
            model = t.LlavaForConditionalGeneration(config)
            model.generation_config.suppress_tokens = [0, 1, 2, 3, 4, tokenizer.image_token_id]
            return model, processor
    raise KeyError(name)
