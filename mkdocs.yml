site_name: torquefit
# The pages can then be read from a folder. The search needs a server, such as `mkdocs serve`.
use_directory_urls: false
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy, search.highlight]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            members: false
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
markdown_extensions: [pymdownx.highlight, pymdownx.superfences]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Start here: index.md
  - An industrial arm:
      - tutorial.md
      - excite.md
      - fitting.md
      - c-interface.md
  - A servo or legged robot:
      - servos.md
      - legged-robots.md
      - simulators.md
  - Research:
      - learning.md
      - hybrid-models.md
      - structured-models.md
      - papers.md
      - reproduction.md
  - More to identify:
      - calibration.md
      - resonances.md
      - closed-chains.md
      - closed-loop.md
  - Using a model:
      - dynamics.md
      - inverse-kinematics.md
      - paths.md
      - simulation.md
      - control.md
      - monitoring.md
  - Reference:
      - descriptions.md
      - logs.md
      - diagnosis.md
      - setup-file.md
      - model-file.md
      - conventions.md
      - estimation.md
      - python.md
      - reference.md
      - benchmarks.md
      - architecture.md
