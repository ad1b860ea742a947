"""Embedding sentences with a transformers model: a sentence encoder, or the text tower of a CLIP-like one."""

from collections.abc import Sequence

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer

from pipeline_lib.runtime.batches import Batcher
from pipeline_lib.runtime.errors import InputError
from pipeline_lib.runtime.hub import ModelFiles, load_transformers_model, loading
from pipeline_lib.runtime.progress import counted, log, progress


class TextEncoder:
    def __init__(self, files: ModelFiles, device: torch.device, max_tokens: int) -> None:
        self._device, self._pooling = device, files.config("1_Pooling/config.json")
        self._has_warned = False
        with loading(files, "a text encoder"):
            model = load_transformers_model(AutoModel, files, dtype=torch.float32)
            self._model = (model.get_encoder() if model.config.is_encoder_decoder else model).to(device)
            self._tokenizer = AutoTokenizer.from_pretrained(files.folder, trust_remote_code=False, padding_side="right")
            self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
            limit = getattr(model.config.get_text_config(), "max_position_embeddings", max_tokens)
            self._is_tower = hasattr(model, "get_text_features")
            # SigLIP reads its last position, and so needs the padding that it was trained with.
            self._max_tokens = limit if self._is_tower else min(max_tokens, limit, self._tokenizer.model_max_length)
            first, second = self._embed(["cut the onion", "lift the wheel"])
        if np.allclose(first, second, atol=1e-5):  # without its vocabulary, a tokenizer turns every word into [UNK]
            raise InputError(files.name, "it embeds different texts alike", "Check that its tokenizer files are there.")

    def embed(self, texts: Sequence[str], batch_size: int, *, quietly: bool = False) -> np.ndarray:
        """(texts, dim) float32 rows of length one. `texts` is not empty."""
        lengths = [len(ids) for ids in self._tokenizer(list(texts), split_special_tokens=True)["input_ids"]]
        if (cut := sum(length > self._max_tokens for length in lengths)) and not self._has_warned:
            self._has_warned = True
            log.warning("The encoder saw only the first %d tokens of %s.", self._max_tokens, counted(cut, "text"))
        order, parts = np.argsort(lengths, kind="stable"), []
        with progress("Embedding text", 0 if quietly else len(texts)) as advance:
            for _, vectors in Batcher(batch_size).map(self._embed, [texts[index] for index in order]):
                parts.append(vectors)
                advance(len(vectors))
        return np.concatenate(parts)[np.argsort(order)]

    @torch.inference_mode()
    def _embed(self, texts: Sequence[str]) -> np.ndarray:
        inputs = self._tokenizer(
            list(texts),
            padding="max_length" if self._is_tower else True,
            truncation=True,
            max_length=self._max_tokens,
            split_special_tokens=True,
            return_tensors="pt",
        ).to(self._device)
        if self._is_tower:
            output = self._model.get_text_features(**inputs)
            vectors = getattr(output, "pooler_output", output)
        else:
            states, mask = self._model(**inputs).last_hidden_state, inputs["attention_mask"]
            if self._pooling.get("pooling_mode_cls_token") or self._pooling.get("pooling_mode") == "cls":
                vectors = states[:, 0]
            elif self._pooling.get("pooling_mode_lasttoken") or self._pooling.get("pooling_mode") == "lasttoken":
                vectors = states[torch.arange(len(states)), mask.sum(dim=1) - 1]
            else:
                vectors = (states * mask[..., None]).sum(dim=1)
        return torch.nn.functional.normalize(vectors.float(), dim=1).cpu().numpy()
