# The hooks run from the project's environment (the `lint` dependency group).
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: ruff check --force-exclude
        language: unsupported
        types_or: [python, pyi]
        require_serial: true
      - id: ruff-format
        name: ruff format
        entry: ruff format --force-exclude
        language: unsupported
        types_or: [python, pyi]
        require_serial: true
      - id: import-rules
        name: import layers and cycles
        entry: lint-imports --no-cache
        language: unsupported
        files: ^(src/|pyproject\.toml)
        pass_filenames: false
      - id: mypy
        name: strict mypy
        entry: mypy
        language: unsupported
        files: ^(src/|pyproject\.toml)
        pass_filenames: false
      - id: mkdocs
        name: strict MkDocs build
        entry: mkdocs build --strict
        language: unsupported
        files: ^(src/|docs/|mkdocs\.yml)
        pass_filenames: false
