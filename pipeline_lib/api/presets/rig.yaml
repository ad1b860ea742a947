# A few hours from a rig of your own, on a laptop or a small GPU.
features:
  backbone: facebook/dinov2-small
  size: [224, 126]
  layers: [-1]
  pooling: foreground
caption: {max_model_clips: 10}
align: {dim: 64}
grounding:
  windows: {hop_seconds: 2}
curriculum: {phases: auto}
prism:
  patches: {grid: [4, 3]}
