# rattler-build build --recipe packaging/conda --channel conda-forge
#
# It has no MPI or HDF5, as a job must use its site's own. docs/start/install.md has that build.
context:
  version: 0.1.0

package:
  name: railyard
  version: ${{ version }}

source:
  path: ../..

build:
  script:
    - >-
      cmake -B conda-build -G Ninja $CMAKE_ARGS -DCMAKE_INSTALL_PREFIX=$PREFIX -DCMAKE_PREFIX_PATH=$PREFIX
      -DBUILD_TESTING=OFF -DRAILYARD_MPI=OFF -DRAILYARD_HDF5=OFF -DPython_EXECUTABLE=$PYTHON
    - cmake --build conda-build --parallel $CPU_COUNT
    - cmake --install conda-build
    - $PYTHON -m pip install --no-deps --no-build-isolation --config-settings build=conda-build .
    # pip has put its launcher in the command's place.
    - cmake --install conda-build

requirements:
  build:
    - gcc_linux-64 12.*
    - gxx_linux-64 12.*
    - sysroot_linux-64 2.28.*
    - cmake >=3.25
    - ninja
    - pkg-config
  host:
    - cli11
    - fmt
    - isa-l
    - libcurl
    - libfuse3
    - libhwloc
    - libxml2-devel
    - msgpack-cxx
    - nlohmann_json
    - openssl
    - pip
    - pugixml
    - pybind11
    - python >=3.10
    - xxhash
    - zlib
    - zstd
  run:
    - python

tests:
  - script:
      - bash tools/demo
      - python -c "import railyard; railyard.save('tools', 'box'); railyard.restore('box', 'out')"
      - diff -r tools out
    files:
      source:
        - tools/demo

about:
  summary: Moves checkpoints and datasets over every NIC and gateway
  license: Apache-2.0
  license_file: LICENSE
