site_name: Headrace
site_dir: build/site
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [bindings]
          options:
            show_root_heading: true
            show_source: false
            show_bases: false
            heading_level: 3
            merge_init_into_class: true
            docstring_options:
              warnings: false
nav:
  - Start:
      - index.md
      - tutorial.md
  - Guides:
      - loader.md
      - frameworks.md
      - profiler.md
      - order.md
      - resume.md
      - streams.md
      - scheduling.md
      - failures.md
      - deferred.md
      - native.md
      - datasets.md
      - remote.md
      - workloads.md
      - gpu.md
      - daemon.md
      - ray.md
  - Reference:
      - api.md
      - library.md
      - formats.md
      - protocol.md
      - benchmarks.md
  - Internals:
      - architecture.md
  - status.md
