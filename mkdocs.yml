site_name: polars-fwl
site_description: Regression inside Polars
use_directory_urls: false # The built site then opens from disk too.

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: { icon: material/weather-night, name: Switch to dark mode }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: { icon: material/weather-sunny, name: Switch to light mode }
extra_css: [style.css]

nav:
  - Home: index.md
  - tutorial.md
  - migrating.md
  - How to:
      - how-to/expressions.md
      - how-to/panels.md
      - how-to/standard-errors.md
      - how-to/instruments.md
      - how-to/event-studies.md
      - how-to/seasonal.md
      - how-to/grouped-etl.md
      - how-to/large-files.md
      - how-to/compressing.md
      - how-to/saving.md
      - how-to/past.md
      - how-to/rolling.md
      - how-to/deploying.md
  - Reference:
      - reference/api.md
      - reference/columns.md
      - reference/inputs.md
      - reference/formulas.md
      - reference/tables.md
      - reference/plots.md
      - reference/saved-fits.md
      - reference/limits.md
  - Explanation:
      - fwl.md
      - statistics.md
      - architecture.md
      - benchmarks.md

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            line_length: 90
            members_order: source
            merge_init_into_class: true
            filters: ["!^_"]
            separate_signature: true
            show_overloads: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            docstring_options: { warn_missing_types: false }
