# Stages depend on data/code/<stage>.json, which `index` writes: a digest of the code that each imports.
# A group's stages must all have the same number of entries, so some name an input twice.
stages:
  simulate:
    cmd: python -m stages.simulate
    deps: # it runs before `index`, so it names its code itself
      - stages/simulate.py
      - pipeline_lib/simulation
      - pipeline_lib/geometry/poses.py
      - pipeline_lib/video/writing.py
    params: [simulate, dataset.root]
    outs:
      - data/simulation/recordings
      - data/simulation/visibility.parquet
      - data/problems/simulate.parquet

  index:
    cmd: python -m stages.index
    always_changed: true
    deps: [data/simulation/recordings]
    params: [dataset, transfer.models]
    outs: [data/index, data/code, data/problems/index.parquet]

  features:
    cmd: python -m stages.features
    deps: [data/code/features.json, data/index/views.parquet]
    params: [features, dataset.max_failed_share]
    outs: [data/features, data/problems/features.parquet]

  rank:
    cmd: python -m stages.rank
    deps:
      - data/code/rank.json
      - data/index/takes.parquet
      - data/index/views.parquet
      - data/index/pose_files.parquet
    params: [ranking, poses]
    outs: [data/rankings, data/problems/rank.parquet]

  caption:
    cmd: python -m stages.caption
    deps:
      - data/code/caption.json
      - data/index/takes.parquet
      - data/index/views.parquet
      - data/index/steps.parquet
      - data/index/narrations.parquet
    params: [caption]
    outs: [data/captions, data/problems/caption.parquet]

  embed_text:
    cmd: python -m stages.embed_text
    deps: [data/code/embed_text.json, data/captions]
    params: [text]
    outs: [data/text/captions.parquet, data/problems/embed_text.parquet]

  embed_steps:
    cmd: python -m stages.embed_steps
    deps: [data/code/embed_steps.json, data/index/steps.parquet, data/index/step_text.parquet]
    params: [text]
    outs: [data/text/steps.parquet, data/problems/embed_steps.parquet]

  align:
    cmd: python -m stages.align
    deps:
      - data/code/align.json
      - data/index/takes.parquet
      - data/index/steps.parquet
      - data/index/transfer.json
      - data/features
      - data/text/steps.parquet
    params: [align, pretraining, transfer, seed]
    outs: [data/aligned, data/models/align, data/curves/align.csv, data/problems/align.parquet]

  train_grounding:
    foreach:
      plain: {network: regression, teaching: grounding.windows, ranking: aligned/index}
      distilled: {network: regression, teaching: curriculum, ranking: rankings/training}
      dense: {network: dense, teaching: grounding.windows, ranking: aligned/index}
      dense_distilled: {network: dense, teaching: curriculum, ranking: rankings/training}
    do:
      cmd: python -m stages.train_grounding ${key}
      deps:
        - data/code/train_grounding.json
        - data/index/takes.parquet
        - data/index/steps.parquet
        - data/index/transfer.json
        - data/aligned
        - data/models/align
        - data/${item.ranking}.parquet
      params:
        - models.grounding.${key}
        - grounding.windows
        - grounding.${item.network}
        - ${item.teaching}
        - transfer
        - seed
      outs:
        - data/models/grounding/${key}
        - data/curves/grounding/${key}.csv
        - data/problems/train_grounding@${key}.parquet

  train_recognition:
    foreach:
      plain: {ranking: features/index}
      vi_encoder: {ranking: features/index}
      ranked: {ranking: rankings/training}
    do:
      cmd: python -m stages.train_recognition ${key}
      deps:
        - data/code/train_recognition.json
        - data/index/takes.parquet
        - data/index/views.parquet
        - data/index/steps.parquet
        - data/index/classes.parquet
        - data/index/transfer.json
        - data/features
        - data/${item.ranking}.parquet
      params:
        - models.recognition.${key}
        - pretraining
        - recognition
        - transfer
        - seed
      outs:
        - data/models/recognition/${key}
        - data/curves/recognition/${key}.csv
        - data/problems/train_recognition@${key}.parquet

  evaluate:
    foreach:
      grounding:
        subjects: models/grounding
        inputs: aligned
        labels: steps
        more: index/steps.parquet
        params: grounding.windows.chunk_seconds
      recognition:
        subjects: models/recognition
        inputs: features
        labels: steps
        more: index/classes.parquet
        params: evaluate
      ranking:
        subjects: rankings/choices.parquet
        inputs: simulation/visibility.parquet
        labels: narrations
        more: index/narrations.parquet
        params: evaluate
    do:
      cmd: python -m stages.evaluate_${key}
      deps:
        - data/code/evaluate_${key}.json
        - data/index/takes.parquet
        - data/index/views.parquet
        - data/index/${item.labels}.parquet
        - data/rankings/evaluation.parquet
        - data/${item.subjects}
        - data/${item.inputs}
        - data/${item.more}
      params:
        - evaluate
        - ${item.params}
      outs:
        - data/predictions/${key}
        - data/evaluation/${key}
        - data/problems/evaluate@${key}.parquet

  report:
    cmd: python -m stages.report
    deps: [data/code/report.json, data/evaluation, data/problems]
    outs: [data/results/scores.parquet, data/results/problems.parquet]
    metrics: [data/results/metrics.json]

plots:
  - Grounding loss:
      x: epoch
      y:
        data/curves/grounding/plain.csv: loss
        data/curves/grounding/distilled.csv: loss
        data/curves/grounding/dense.csv: loss
        data/curves/grounding/dense_distilled.csv: loss
  - Grounding, mean recall on held-out training takes:
      x: epoch
      y:
        data/curves/grounding/plain.csv: held_out
        data/curves/grounding/distilled.csv: held_out
        data/curves/grounding/dense.csv: held_out
        data/curves/grounding/dense_distilled.csv: held_out
  - Recognition loss, pre-training first:
      x: epoch
      y:
        data/curves/recognition/plain.csv: loss
        data/curves/recognition/vi_encoder.csv: loss
        data/curves/recognition/ranked.csv: loss
  - Alignment loss:
      x: epoch
      y:
        data/curves/align.csv: loss
