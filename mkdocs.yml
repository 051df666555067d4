site_name: ecmem
docs_dir: build/manual  # `make docs` gathers the pages, and the files that they link to, there
site_dir: build/site
use_directory_urls: false
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]
markdown_extensions: [pymdownx.superfences, toc: {permalink: true}]
plugins: [search]
nav:
  - README.md
  - docs/install.md
  - Ideas: [docs/sweeps.md, docs/credit.md, docs/graph.md, docs/exploring.md, docs/update.md]
  - Guides:
      - docs/training.md
      - docs/logs.md
      - docs/parts.md
      - docs/new-agent.md
      - docs/own-learner.md
      - docs/maps.md
      - docs/experiments.md
      - docs/data.md
      - docs/scaling.md
  - Measurements: [docs/results.md, docs/speed.md]
  - Reference:
      - docs/agents.md
      - docs/memory.md
      - docs/replay.md
      - docs/settings.md
      - docs/api.md
      - docs/formats.md
      - docs/glossary.md
  - Development: [docs/architecture.md, CONTRIBUTING.md, CHANGELOG.md]
