site_name: jaxest
site_description: Maximum likelihood, intervals, simulation studies and Bayes for one dataset or a million
strict: true

theme:
  name: readthedocs

validation:
  omitted_files: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options:
              warn_missing_types: false  # The types are in the signatures.
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Start: index.md
  - Guide:
      - models.md
      - data.md
      - fitting.md
      - intervals.md
      - estimators.md
      - studies.md
      - bayes.md
      - plots.md
      - examples.md
      - migrating.md
  - Large jobs:
      - performance.md
      - scale.md
  - Reference:
      - architecture.md
      - api.md
