"""A vision-language model, through transformers."""

import numpy as np
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from pipeline_lib.runtime.devices import inference_dtype
from pipeline_lib.runtime.hub import ModelFiles, load_transformers_model, loading


class Captioner:
    def __init__(self, files: ModelFiles, device: torch.device, max_new_tokens: int) -> None:
        self._device, self._dtype, self._max_new_tokens = device, inference_dtype(device), max_new_tokens
        with loading(files, "a captioner"):
            model = load_transformers_model(AutoModelForImageTextToText, files, dtype=self._dtype)
            self._processor = AutoProcessor.from_pretrained(files.folder, trust_remote_code=False)
        self._model = model.to(device)
        if hasattr(self._processor.image_processor, "do_image_splitting"):
            self._processor.image_processor.do_image_splitting = False  # tiles cost 17 times as much

    @torch.inference_mode()
    def describe(self, frames: list[np.ndarray], prompt: str) -> str:
        """Greedy, so that the same frames give the same words. Empty if the model wrote none."""
        for token in self._processor.tokenizer.get_added_vocab():
            if token.startswith("<"):  # the prompt is text, even where it spells one of the model's own marks
                prompt = prompt.replace(token, f"< {token[1:]}")
        content = [*({"type": "image"} for _ in frames), {"type": "text", "text": prompt}]
        chat = self._processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
        inputs = self._processor(
            text=[chat], images=[[Image.fromarray(frame) for frame in frames]], return_tensors="pt"
        )
        inputs = inputs.to(self._device, self._dtype)
        tokens = self._model.generate(**inputs, max_new_tokens=self._max_new_tokens, do_sample=False)
        written = tokens[0, inputs["input_ids"].shape[1] :]
        reply = " ".join(self._processor.decode(written, skip_special_tokens=True).split())
        if len(written) == self._max_new_tokens and ". " in reply:  # cut off: keep the whole sentences
            reply = reply if reply.endswith(".") else reply[: reply.rindex(". ") + 1]
        return reply
