site_name: malca
site_description: Point-cloud registration that works out of the box on a CPU, and its building blocks
theme:
  name: mkdocs
  highlightjs: false
nav:
  - Jobs:
      - Two scans: index.md
      - Many scans: many-scans.md
      - A part against its model: parts.md
      - Change between epochs: change.md
      - A deforming shape: nonrigid.md
      - A scan in a map: maps.md
      - The blocks in your own network: blocks.md
      - Training: training.md
  - Reference:
      - Files: files.md
      - Pictures and reports: reports.md
      - GPUs and back ends: gpu.md
  - Figures:
      - Evaluation: evaluation.md
      - Performance: performance.md
      - The rigid model: models.md
      - The non-rigid model: model-nonrigid.md
      - Limits: limits.md
  - Method:
      - How it works: method.md
      - The paper and the code: paper.md
  - API: api.md
  - Contributing: contributing.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            merge_init_into_class: true
            docstring_options:
              warn_missing_types: false
