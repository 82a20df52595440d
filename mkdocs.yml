site_name: jaxuop
theme: readthedocs
nav:
  - index.md
  - Physics: [simulating.md, bed.md, plants.md, extending.md]
  - Calibration: [fitting.md, pinn.md, neural.md, calibrating.md, transit.md, files.md]
  - Records alone: [baselines.md, staged.md, dosing.md]
  - Evidence: [benchmarks.md, paper.md]
  - Reference: [api.md, architecture.md]
exclude_docs: "*.py*"
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {returns_multiple_items: false}
            extensions: [docs/signatures.py]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            filters: ["!^_"]
