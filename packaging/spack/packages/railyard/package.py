"""Railyard's package for Spack. Build it from a checkout, with `spack dev-build`."""

import spack.package as spack


class Railyard(spack.CMakePackage):  # type: ignore[misc]
    """Moves checkpoints and datasets between compute nodes and storage, over every NIC."""

    spack.license("Apache-2.0")
    spack.version("0.1.0")

    spack.variant("mpi", default=True, description="SCR's interface and MPI-IO")
    spack.variant("fuse", default=True, description="The mount")
    spack.variant("hdf5", default=False, description="The HDF5 driver")

    spack.conflicts("%gcc@:10")
    for tool in ("c", "cxx", "cmake@3.25:", "pkgconfig", "cli11@2.1:", "nlohmann-json@3.10:",
                 "msgpack-c@:3"):
        spack.depends_on(tool, type="build")
    for library in ("curl@7.76:", "fmt@8.1: +pic", "hwloc@2.4:", "libisal@2.30:", "openssl@1.1.1:",
                    "pugixml@1.11:", "xxhash@0.8.1:", "zstd@1.4:"):
        spack.depends_on(library)
    spack.depends_on("mpi", when="+mpi")
    spack.depends_on("libfuse@3.10:", when="+fuse")
    spack.depends_on("hdf5@1.10:", when="+hdf5")

    def cmake_args(self) -> list[str]:
        return [self.define("BUILD_TESTING", False), self.define("RAILYARD_PYTHON", False),
                *(self.define_from_variant(f"RAILYARD_{name.upper()}", name)
                  for name in ("mpi", "fuse", "hdf5"))]
