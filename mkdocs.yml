site_name: napari-runlength-cbir
theme: readthedocs
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions: [pymdownx.superfences]
hooks: [docs/api_hook.py]
exclude_docs: "*.py"
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            extensions: [docs/api_hook.py]
            inherited_members: true
            show_source: false
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: true
nav:
  - index.md
  - Jobs:
      - workspace.md
      - study.md
      - first-search.md
      - browsing.md
  - Reference:
      - annotate-tab.md
      - annotating.md
      - widgets.md
      - curation-pages.md
      - archive.md
      - labels.md
      - command-line.md
      - python.md
      - api.md
      - evaluation.md
      - formats.md
      - annotation-files.md
      - store.md
      - limits.md
  - Methods:
      - segmentation.md
      - methods.md
      - multiscale.md
      - assert.md
      - benchmarks.md
      - architecture.md
