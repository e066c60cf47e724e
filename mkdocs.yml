site_name: treecat
site_description: Join and cut nested containers of torch, NumPy and JAX arrays.
exclude_docs: |
  *.py

theme:
  name: material
  font: false
  palette:
    primary: teal
  features: [content.code.copy, navigation.footer, navigation.sections, toc.integrate]

nav:
  - Getting started: index.md
  - Which tool?: compare.md
  - Moving to treecat: moving.md
  - Guides:
      - guides/inference.md
      - guides/tabular.md
      - guides/disk.md
      - guides/rollout.md
      - guides/jax.md
      - guides/own-types.md
      - guides/distributed.md
  - Rules:
      - trees.md
      - joining.md
      - cutting.md
      - jobs.md
      - results.md
      - devices.md
      - formats.md
  - Reference:
      - api.md
      - performance.md
      - scope.md
      - code.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            docstring_section_style: list
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
