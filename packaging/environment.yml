# What building Railyard takes, for a user without root. It has no MPI or HDF5: use the site's own.
name: railyard
channels:
  - conda-forge
  - nodefaults
dependencies:
  - gcc=12
  - gxx=12
  # The result then runs on RHEL 8 and all that is newer, wherever it was built.
  - sysroot_linux-64=2.28
  - cmake>=3.25
  - ninja
  - pkg-config
  - cli11
  - fmt
  - isa-l
  - libcurl
  - libfuse3
  - libhwloc
  - msgpack-cxx
  - nlohmann_json
  - openssl
  - pugixml
  - xxhash
  - zstd
  # pkg-config wants the files of what libcurl and hwloc use themselves.
  - libxml2-devel
  - zlib
