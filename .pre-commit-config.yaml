# The hook runs the linters in the project's own environment, so they are the ones that CI runs.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff and mypy
        entry: python run.py lint
        language: python
        files: (\.py|^pyproject\.toml)$
        pass_filenames: false
