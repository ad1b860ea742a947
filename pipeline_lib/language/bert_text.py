"""BERT sentence models, such as MiniLM, in plain torch: importing their library takes longer than most of its jobs."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn import functional

from pipeline_lib.runtime.hub import ModelFiles

_MODULES = [f"sentence_transformers.models.{name}" for name in ("Transformer", "Pooling", "Normalize")]


def can_run(files: ModelFiles, modules: list[str]) -> bool:
    """Whether this is a usual BERT in the usual files, whose tokens are averaged, with no further layer or prompt."""
    config, pooling = files.config("config.json"), files.config("1_Pooling/config.json")
    sentences = files.config("sentence_bert_config.json")
    return (
        modules in (_MODULES, _MODULES[:2])
        and (config.get("architectures"), config.get("hidden_act")) == (["BertModel"], "gelu")
        and config.get("position_embedding_type", "absolute") == "absolute"
        and [key for key in pooling if key.startswith("pooling_mode") and pooling[key]] == ["pooling_mode_mean_tokens"]
        and "max_seq_length" in sentences
        and not sentences.get("do_lower_case")
        and not files.config("config_sentence_transformers.json").get("default_prompt_name")
        and all((files.folder / name).is_file() for name in ("model.safetensors", "tokenizer.json"))
    )


class BertText:
    """Embeds texts as sentence-transformers does. A test holds it to that library's values."""

    def __init__(self, files: ModelFiles, device: torch.device, max_tokens: int) -> None:
        from safetensors.torch import load_file
        from tokenizers import Tokenizer

        stored = load_file(files.folder / "model.safetensors")
        self._weights = {name: tensor.to(device, torch.float32) for name, tensor in stored.items()}
        self._config, self._device = files.config("config.json"), device
        self.max_tokens = min(max_tokens, files.config("sentence_bert_config.json")["max_seq_length"])
        self._tokenizer = Tokenizer.from_file(str(files.folder / "tokenizer.json"))
        self._tokenizer.encode_special_tokens = True  # a text that spells [SEP] is still text
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(self.max_tokens)

    def lengths(self, texts: Sequence[str]) -> list[int]:
        """Counts each text's tokens, as one more than the limit for a text that passes it."""
        return [len(tokens) + bool(tokens.overflowing) for tokens in self._tokenizer.encode_batch(list(texts))]

    @torch.inference_mode()
    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """Gives one batch's (texts, dim) unit vectors."""
        rows = [torch.tensor(tokens.ids) for tokens in self._tokenizer.encode_batch(list(texts))]
        ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1).to(self._device)
        words, types, positions = (
            self._weights[f"embeddings.{name}_embeddings.weight"] for name in ("word", "token_type", "position")
        )
        state = self._norm(words[ids] + types[0] + positions[: ids.shape[1]], "embeddings")
        for layer in (f"encoder.layer.{number}" for number in range(self._config["num_hidden_layers"])):
            attended = self._attend(state, ids >= 0, f"{layer}.attention.self")
            state = self._add(state, attended, f"{layer}.attention.output")
            state = self._add(
                state, functional.gelu(self._linear(state, f"{layer}.intermediate.dense")), f"{layer}.output"
            )
        return functional.normalize((state * (ids >= 0)[..., None]).sum(dim=1), dim=1).cpu().numpy()

    def _attend(self, state: torch.Tensor, valid: torch.Tensor, name: str) -> torch.Tensor:
        queries, keys, values = (
            self._linear(state, f"{name}.{part}")
            .unflatten(2, (self._config["num_attention_heads"], -1))
            .transpose(1, 2)
            for part in ("query", "key", "value")
        )
        mixed = functional.scaled_dot_product_attention(queries, keys, values, valid[:, None, None])
        return mixed.transpose(1, 2).flatten(2)

    def _add(self, state: torch.Tensor, change: torch.Tensor, name: str) -> torch.Tensor:
        return self._norm(state + self._linear(change, f"{name}.dense"), name)

    def _linear(self, state: torch.Tensor, name: str) -> torch.Tensor:
        return functional.linear(state, self._weights[f"{name}.weight"], self._weights[f"{name}.bias"])

    def _norm(self, state: torch.Tensor, name: str) -> torch.Tensor:
        weight, bias = (self._weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return functional.layer_norm(state, weight.shape, weight, bias, self._config["layer_norm_eps"])
