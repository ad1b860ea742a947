# Ego-Exo4D on a GPU: the papers' sizes, and captions from the model alone.
machine: {batch_size: 256}
dataset:
  only: {labelled: true}
  split: {held_out_share: 0.08}
  max_failed_share: 0.02
features:
  backbone: google/siglip2-so400m-patch14-384
  size: null
  layers: [-1]
  pooling: output
caption: {model: Qwen/Qwen3-VL-8B-Instruct, max_model_clips: null, frames: 8, max_new_tokens: 80}
text: {encoder: Qwen/Qwen3-Embedding-0.6B}
align:
  dim: 512
  training: {epochs: 10, batch_size: 1024, learning_rate: 1.0e-3}
grounding:
  regression:
    width: 512
    heads: 8
    layers: 6
    input_dropout: 0.0
    training: {epochs: 200, batch_size: 16, learning_rate: 1.0e-4, weight_decay: 1.0e-5, warm_up_share: 0.001}
  dense:
    width: 256
    heads: 4
    layers: 2
    absent_steps: 8
    training: {epochs: 30, batch_size: 64, learning_rate: 5.0e-4}
curriculum: {phases: 5}
pretraining:
  width: 768
  heads: 12
  layers: 4
  training: {epochs: 50, batch_size: 256, learning_rate: 2.0e-4}
recognition:
  training: {epochs: 50, batch_size: 128, learning_rate: 1.0e-4}
