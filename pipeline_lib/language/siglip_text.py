"""SigLIP's text tower in NumPy. Importing torch and transformers takes ten times as long as a query does."""

import numpy as np

from pipeline_lib.runtime.hub import ModelFiles


def can_run(files: ModelFiles) -> bool:
    """Whether this is a SigLIP model in the usual files, with the usual activation and a type that NumPy has."""
    config = files.config("config.json")
    return (
        config.get("model_type") in ("siglip", "siglip2")
        and config["text_config"].get("hidden_act", "gelu_pytorch_tanh") == "gelu_pytorch_tanh"
        and config.get("dtype", config.get("torch_dtype")) != "bfloat16"
        and all((files.folder / name).is_file() for name in ("model.safetensors", "tokenizer.json"))
    )


class SiglipText:
    """It reads only the rows of the vocabulary that a text needs. A test holds it to transformers' values."""

    def __init__(self, files: ModelFiles) -> None:
        from safetensors import safe_open
        from tokenizers import Tokenizer

        stored = safe_open(files.folder / "model.safetensors", "numpy")
        words = "text_model.embeddings.token_embedding.weight"
        self._words = stored.get_slice(words)
        self._weights = {
            name.removeprefix("text_model."): stored.get_tensor(name).astype(np.float32, copy=False)
            for name in stored.keys()  # noqa: SIM118, as it is no mapping
            if name.startswith("text_model.") and name != words
        }
        self._config = files.config("config.json")["text_config"]
        self._positions = self._weights["embeddings.position_embedding.weight"]
        self.longest = len(self._positions)
        self._tokenizer = Tokenizer.from_file(str(files.folder / "tokenizer.json"))
        padding = files.config("tokenizer_config.json")["pad_token"]
        self._tokenizer.enable_padding(length=self.longest, pad_id=self._tokenizer.token_to_id(padding))
        self._tokenizer.enable_truncation(self.longest)

    def __call__(self, text: str) -> tuple[np.ndarray, bool]:
        """The text's vector, and whether it had to be cut short."""
        tokens = self._tokenizer.encode(text)
        state = np.concatenate([self._words[token : token + 1] for token in tokens.ids]) + self._positions
        for number in range(self._config.get("num_hidden_layers", 12)):
            layer = f"encoder.layers.{number}"
            state = state + self._attention(self._norm(state, f"{layer}.layer_norm1"), f"{layer}.self_attn")
            inner = self._linear(self._norm(state, f"{layer}.layer_norm2"), f"{layer}.mlp.fc1")
            inner = inner / 2 * (1 + np.tanh(0.7978845608 * inner * (1 + 0.044715 * inner * inner)))
            state = state + self._linear(inner, f"{layer}.mlp.fc2")
        return self._linear(self._norm(state[-1], "final_layer_norm"), "head"), bool(tokens.overflowing)

    def _attention(self, state: np.ndarray, name: str) -> np.ndarray:
        heads = self._config.get("num_attention_heads", 12)
        queries, keys, values = (
            self._linear(state, f"{name}.{part}_proj").reshape(len(state), heads, -1).swapaxes(0, 1) for part in "qkv"
        )
        logits = queries @ keys.swapaxes(1, 2) / queries.shape[2] ** 0.5
        weights = np.exp(logits - logits.max(axis=2, keepdims=True))
        mixed = weights @ values / weights.sum(axis=2, keepdims=True)
        return self._linear(mixed.swapaxes(0, 1).reshape(state.shape), f"{name}.out_proj")

    def _linear(self, state: np.ndarray, name: str) -> np.ndarray:
        return state @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]

    def _norm(self, state: np.ndarray, name: str) -> np.ndarray:
        std = np.sqrt(state.var(axis=-1, keepdims=True) + self._config.get("layer_norm_eps", 1e-6))
        standardized = (state - state.mean(axis=-1, keepdims=True)) / std
        return standardized * self._weights[f"{name}.weight"] + self._weights[f"{name}.bias"]
