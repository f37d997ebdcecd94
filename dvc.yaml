# Each stage lists all code that it imports. tests/paper/test_pipeline.py checks the lists against the import graph.
stages:
  download:
    cmd: python -m misift.flows.download
    params: [dataset]
    deps:
      - data/own
      - flows/__init__.py
      - flows/download.py
      - flows/paper.py
      - src/misift/__init__.py
      - src/misift/checks
      - src/misift/config.py
      - src/misift/data
      - src/misift/demo.py
      - src/misift/encoders
      - src/misift/errors.py
      - src/misift/formats
      - src/misift/imaging/__init__.py
      - src/misift/imaging/decoding.py
      - src/misift/imaging/headers.py
      - src/misift/kinds
      - src/misift/orchestration
      - src/misift/paper/__init__.py
      - src/misift/paper/datasets.py
      - src/misift/paper/params.py
      - src/misift/paper/results.py
      - src/misift/schema
      - src/misift/scoring/__init__.py
      - src/misift/scoring/background.py
      - src/misift/scoring/reference_set.py
      - src/misift/scoring/topics.py
      - src/misift/storage
      - src/misift/synthetic/__init__.py
      - src/misift/synthetic/noise.py
      - src/misift/system
      - tasks/__init__.py
      - tasks/download.py
    outs: [data/dataset.npz]

  experiment:
    foreach: ${scenarios}
    do:
      cmd: python -m misift.flows.experiment ${key}
      params: [seed, vae, score, classifier, "scenarios.${key}"]
      deps:
        - data/dataset.npz
        - flows/__init__.py
        - flows/auditing.py
        - flows/class_names.py
        - flows/encoding.py
        - flows/experiment.py
        - flows/features.py
        - flows/paper.py
        - src/misift/__init__.py
        - src/misift/auditing
        - src/misift/checks
        - src/misift/config.py
        - src/misift/data
        - src/misift/duplicates
        - src/misift/encoders
        - src/misift/errors.py
        - src/misift/formats
        - src/misift/imaging
        - src/misift/kinds
        - src/misift/orchestration
        - src/misift/paper/__init__.py
        - src/misift/paper/classifier.py
        - src/misift/paper/evaluation.py
        - src/misift/paper/params.py
        - src/misift/paper/results.py
        - src/misift/results/__init__.py
        - src/misift/results/export_plan.py
        - src/misift/results/summary.py
        - src/misift/schema
        - src/misift/scoring
        - src/misift/storage
        - src/misift/synthetic/__init__.py
        - src/misift/synthetic/noise.py
        - src/misift/system
        - tasks/__init__.py
        - tasks/audit.py
        - tasks/class_names.py
        - tasks/duplicates.py
        - tasks/encode.py
        - tasks/experiment.py
        - tasks/load.py
      outs: ["data/scenarios/${key}"]
      metrics:
        - reports/metrics/${key}.json: { cache: false }
      plots:
        - reports/curves/${key}.csv:
            cache: false
            x: share
            y: top per class

  figures:
    cmd: python -m misift.flows.figures
    params: [dataset, scenarios]
    deps:
      - data/dataset.npz
      - data/scenarios
      - reports/curves
      - reports/metrics
      - flows/__init__.py
      - flows/figures.py
      - flows/paper.py
      - src/misift/__init__.py
      - src/misift/config.py
      - src/misift/data
      - src/misift/encoders
      - src/misift/errors.py
      - src/misift/imaging/__init__.py
      - src/misift/imaging/decoding.py
      - src/misift/orchestration
      - src/misift/paper/__init__.py
      - src/misift/paper/claims.py
      - src/misift/paper/figures.py
      - src/misift/paper/params.py
      - src/misift/paper/publication.py
      - src/misift/paper/results.py
      - src/misift/schema/__init__.py
      - src/misift/schema/labels.py
      - src/misift/schema/samples.py
      - src/misift/schema/splits.py
      - src/misift/storage/__init__.py
      - src/misift/storage/file_types.py
      - src/misift/storage/mounts.py
      - src/misift/storage/remote.py
      - src/misift/system
      - tasks/__init__.py
      - tasks/figures.py
    outs:
      - reports/claims.json: { cache: false }
      - docs/paper.md: { cache: false }
    plots:
      - reports/figures: { cache: false }

  clean_incoming:
    cmd: >-
      python -m misift stage data/incoming --store data/store --decisions decisions.csv
      --export-to data/cleaned --metrics reports/incoming.json ${clean_incoming}
    params: [clean_incoming]
    deps:
      - data/incoming
      - decisions.csv
      - flows/__init__.py
      - flows/auditing.py
      - flows/browse.py
      - flows/class_names.py
      - flows/clean.py
      - flows/encoding.py
      - flows/features.py
      - flows/ingest.py
      - flows/maintenance.py
      - flows/schedule.py
      - flows/stage.py
      - src/misift/__init__.py
      - src/misift/__main__.py
      - src/misift/api.py
      - src/misift/auditing
      - src/misift/checks
      - src/misift/cli.py
      - src/misift/config.py
      - src/misift/data
      - src/misift/demo.py
      - src/misift/duplicates
      - src/misift/encoders
      - src/misift/errors.py
      - src/misift/formats
      - src/misift/imaging
      - src/misift/kinds
      - src/misift/orchestration
      - src/misift/results
      - src/misift/reviewing
      - src/misift/schema
      - src/misift/scoring
      - src/misift/storage
      - src/misift/store
      - src/misift/synthetic/__init__.py
      - src/misift/synthetic/noise.py
      - src/misift/system
      - tasks/__init__.py
      - tasks/audit.py
      - tasks/class_names.py
      - tasks/duplicates.py
      - tasks/encode.py
      - tasks/load.py
      - tasks/report.py
      - tasks/store.py
    outs:
      - data/cleaned
      - data/store: { persist: true } # the history, which DVC must not delete before a rerun
    metrics:
      - reports/incoming.json: { cache: false }
