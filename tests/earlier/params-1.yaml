# Every parameter of the pipeline. A misspelt key or an impossible value is refused before any work starts.
# Try one out with: dvc exp run -S curriculum.phases=5
format_version: 1

seed: 0 # of all training

# DVC does not track this section: changing it re-runs nothing.
machine:
  device: auto # auto, cpu, cuda, cuda:N or mps
  workers: auto # processes that decode; auto is one per core
  batch_size: 16 # frames, texts or clips that a frozen model sees at once
  stall_seconds: 60 # a file whose reading makes no progress for this long is given up
  store: .store # where features and captions are kept between runs

dataset:
  root: null # an Ego-Exo4D download or a folder of takes; null is the simulated demo
  only: # empty lists select everything
    activities: [] # in Ego-Exo4D, a task ("Making Tea") or a domain ("Cooking")
    splits: []
    takes: [] # put a name like "007" in quotes
    labelled: false # true leaves out takes with no steps
  split:
    keep_given: true # false draws every take's split anew
    val_share: 0.2 # of the takes whose split is drawn
    val_takes: [] # these always go to val...
    val_environments: [] # ...and so do all takes in these
    held_out_share: 0.15 # of the training takes, on which checkpoints are chosen
  features: # ready-made features, in place of extraction
    source: auto # auto (video, else Ego-Exo4D's own features), video, omnivore, maws or files
    folder: null # of your own <take>/<camera>.npy or .pt files, relative to root
    rows_per_second: null # of your own files; setting it selects them
    first_row_seconds: null # the instant that their row 0 stands for; null is 0.5 / rows_per_second
    step_text: null # an .npz or .pt of one vector per step name, relative to root
  ego_camera: null # for takes that takes.csv gives none
  video_size: auto # Ego-Exo4D: small, full, or auto for small where it is on disk
  min_class_segments: 20 # Ego-Exo4D without label_mapping.csv: rarer keysteps get no class
  ranking_table: null # your own ranking, as CSV or Parquet, relative to root
  max_failed_share: 0.25 # a stage fails if it cannot read more than this share of the views

poses: # of your own rig; auto guesses, and says so
  units: auto # of the calibration: m, cm or mm
  track_units: auto # of .tum files and focus.csv
  up: auto # x, y, z, -x, -y or -z

simulate:
  seed: 0
  train_takes: 30
  val_takes: 18 # in turn from seen rooms, unseen rooms, and another activity's room
  frames_per_second: 2
  exo_height: 144 # pixels, of a 16:9 frame
  ego_height: 112

features:
  backbone: timm/resnet18.a1_in1k # a timm, transformers or open_clip model: hub name[@revision], or folder
  size: [160, 96] # width and height; null is the model's own
  fit: stretch # stretch and pad keep the sides; crop keeps the centre, as most models' own recipe does
  layers: [0, 1] # as the model's library counts them; -1 is the last
  pooling: foreground # output (the model's own vector), mean, max, or foreground (what differs from the background)
  frames_per_second: 1 # averaged for an image model; the rate within a video model's clip
  clip_frames: null # that a video model sees around each second; null is its own number
  decoder: pyav # or decord

ranking: # for training; evaluation always uses the paper's rule at 0.7 m
  method: paper # paper, visibility, nearest, random or reversed
  hand_distance: 0.7 # metres from the ego camera, along its gaze
  smoothing_seconds: 0.5 # of visibility
  seed: 0 # of random

caption:
  model: HuggingFaceTB/SmolVLM2-256M-Video-Instruct
  max_model_clips: 3 # the rest take their text from annotations and metadata; null is all clips
  frames: 2 # of each clip
  frame_side: 448 # pixels; larger frames are scaled down
  max_new_tokens: 40
  window_seconds: 8 # the length of clips in takes with neither steps nor narrations
  invariant_prompt: >-
    In one sentence, say what the hands are doing, and with which objects.
    Do not mention the camera, the room or the light.
  variant_prompt: >-
    In one sentence, describe the camera's viewpoint, the place, the background and the light.
    Do not mention what anyone is doing.

text:
  encoder: sentence-transformers/all-MiniLM-L6-v2 # for captions and step names
  max_tokens: 128

models: # switch off those that you do not need
  grounding:
    plain: true # the paper's model
    distilled: true # the same, with curriculum distillation
    dense: true # scores every second; the default of `crossview ground`
    dense_distilled: false
  recognition:
    plain: true
    vi_encoder: true # pre-trained on ego against any exo view
    ranked: true # pre-trained on ego against the best exo view, and the best against the rest

transfer:
  models: null # another workspace's data/models folder, to score its models on this data set
  fine_tune: false # true trains them further here

align:
  enabled: true # false passes the features on as they are
  already_shared: false # with enabled: false, whether video and text features are in one space anyway
  input: backbone # or vi_encoder: the features of that pre-training, as in the paper's baseline
  dim: 32
  separate_ego: true # ego views get a projection of their own
  dropout: 0.2
  training: {epochs: 12, batch_size: 256, learning_rate: 3.0e-3, weight_decay: 0.05, warm_up_share: 0.05}

grounding:
  windows:
    chunk_seconds: 64
    hop_seconds: 5 # an epoch has one window for every so many seconds of each view
    shortest_crop: 0.4 # of a chunk, or of a shorter view
    stretch: 0.4 # time runs up to 1 + this times faster or slower
  regression: # plain and distilled
    width: 64
    heads: 2
    layers: 1 # in each of the four stacks
    input_dropout: 0.1
    centre_weight: 1.0
    duration_weight: 1.0
    iou_weight: 1.0
    span_head: mlp # the authors' code: linear
    encoder_output: last # the authors' code: mean, over the layers
    position_offset: 0 # the authors' code: 32
    training: {epochs: 14, batch_size: 32, learning_rate: 2.0e-3, weight_decay: 0.05, warm_up_share: 0.05}
  dense: # dense and dense_distilled
    width: 16
    heads: 2
    layers: 1
    input_dropout: 0.3
    absent_steps: 4 # asked of each window besides its own, so that the model learns to say no
    training: {epochs: 8, batch_size: 32, learning_rate: 3.0e-3, weight_decay: 0.05, warm_up_share: 0.05}

curriculum: # distilled and dense_distilled
  enabled: true # false: every exo view learns from the best one, and that one from the ego
  phases: 4 # 1 or more, or auto for the largest number of views in a take
  final_share: 0.5 # of training, for the last phase; the authors' code: 0.3
  weight: 1.0
  temperature: 0.1
  view_negative: true # the worst view at that second
  time_negative: true # the same view, during the least similar step
  stop_at: ego # the authors' code: best_exo
  worst_source: no_negative # the authors' code: second_worst
  step_chosen_by: source # the authors' code: ego
  lone_step: no_negative # the authors' code: outside
  repeat_worse_views: false # the authors' code: true
  head: mlp # the authors' code: linear

pretraining: # the clip encoder of recognition, and its contrastive pre-training
  width: 64
  heads: 4
  layers: 1
  frames: 8 # seconds, spread evenly over a clip
  input_dropout: 0.2
  shortest_seconds: 6
  longest_seconds: 18
  temperature: 0.1
  training: {epochs: 60, batch_size: 32, learning_rate: 2.0e-3, weight_decay: 0.05, warm_up_share: 0.05}

recognition:
  timesformer: null # a TimeSformer's hub name or folder, to train on pixels and not on features
  train_views: all # or exo
  training: {epochs: 20, batch_size: 32, learning_rate: 1.0e-3, weight_decay: 0.05, warm_up_share: 0.05}

evaluate:
  splits: [val, test] # takes of these splits are reported
  resamples: 1000 # for the intervals
  strict_iou: false # the authors' code counts an IoU only above the threshold
