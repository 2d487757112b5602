site_name: vision-uq
site_description: Segmentation and camera relocalisation that say how sure they are
theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]
hooks: [docs/reference/settings_tables.py]
exclude_docs: "*.py"
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions: [pymdownx.superfences, {toc: {permalink: true, toc_depth: 2}}]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_signature_annotations: true
            separate_signature: true
            inherited_members: true
            merge_init_into_class: true
            members_order: source
            filters: ["!^_"]
nav:
  - Start here: index.md
  - Tutorials:
      - My masks: guide.md
      - My parts: inspection.md
      - My network: own-network.md
      - My video or bag: video.md
      - On a robot: robot.md
  - How to:
      - Act on a segmenter's uncertainty: segmentation.md
      - Work from a few dozen photos: small-data.md
      - Find what is out of distribution: unknown.md
      - Act on a pose: relocalisation.md
      - Make a map: mapping.md
      - Train: training.md
      - Export to ONNX: onnx.md
      - Sample any PyTorch model: library.md
      - Go beyond vision: examples.md
  - Reference:
      - Commands: commands.md
      - Settings: reference/settings.md
      - Python: reference/python.md
      - Data: data.md
      - The model file: model-file.md
      - Results: results.md
      - Speed and memory: speed.md
      - Architecture: architecture.md
