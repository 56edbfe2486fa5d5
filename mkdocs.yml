site_name: minigrad
site_description: A small autograd framework on NumPy that compiles training steps to native code
use_directory_urls: false  # so that the built pages can be read straight from disk
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: material
  font: false  # nothing is fetched from the network
  palette:
    primary: blue grey
  features: [content.code.copy, navigation.sections, navigation.footer, toc.integrate]

nav:
  - Start: index.md
  - The course:
      - gradient-descent.md
      - backpropagation.md
      - first-net.md
      - six-optimizers.md
      - not-training.md
  - Derivatives:
      - autograd.md
      - gradcheck.md
      - seeing.md
  - Training:
      - optimizers.md
      - training.md
      - fitting.md
      - nets.md
      - checkpoints.md
      - export.md
      - compiling.md
      - loops.md
      - solvers.md
  - Fitting in:
      - estimators.md
      - other-tools.md
      - migrating.md
  - Looking up:
      - performance.md
      - internals.md
      - reference.md
      - edges.md
      - verdict.md
      - compiled-code.md
      - file-format.md

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - admonition
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

hooks: [docs/reference.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            separate_signature: true
            show_attribute_values: false
            show_labels: false
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            extensions: [docs/reference.py]
            show_source: false
            merge_init_into_class: true
            filters: ["!^_"]
