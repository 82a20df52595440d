site_name: jaxuop
theme: readthedocs
nav:
  - index.md
  - Physics: [simulating.md, bed.md, plants.md, extending.md]
  - Calibration: [fitting.md, pinn.md, neural.md, calibrating.md, transit.md, files.md]
  - Records alone: [baselines.md, staged.md, dosing.md]
  - Evidence: [benchmarks.md, paper.md]
  - Reference: [api.md, architecture.md]
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_source: false
            show_root_heading: true
            filters: ["!^_"]
