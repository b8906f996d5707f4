# The oldest compiler and libraries that CMakeLists.txt accepts, or the nearest that conda-forge has.
# `./dev conda --oldest` builds against them. They lack security fixes, so install nothing from this.
name: railyard-oldest
channels:
  - conda-forge
  - nodefaults
dependencies:
  # No cmake, as conda-forge's needs a newer libcurl.
  - gcc=11
  - gxx=11
  - sysroot_linux-64=2.28
  - ninja
  - pkg-config
  - cli11
  - fmt=8.1
  - isa-l=2.31
  - libcurl=7.76
  - libfuse=3.10
  - libhwloc=2.4
  - msgpack-cxx
  - nlohmann_json=3.10
  - openssl=1.1.1
  - pugixml=1.11
  - xxhash=0.8.1
  - zstd
  - zlib
