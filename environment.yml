# All that a build needs, for machines without root. See docs/installing.md.
name: ulpgate
channels:
  - conda-forge
  - nodefaults
dependencies:
  - cmake
  - ninja
  - pkg-config
  - git
  - cuda-version=13.0
  - cuda-nvcc
  - cuda-cudart-dev
  - eigen
  - fmt
  - hdf5
  - libboost-devel
  - libzip
  - lz4-c
  - nlohmann_json
  - openblas
  - pugixml
  - re2
  - sqlite
  - tbb-devel
  - xxhash
  - yaml-cpp
  - zlib
  - zstd
