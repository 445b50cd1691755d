"""For Spack 1.0 and later; see doc/install.md."""

from pathlib import Path

from spack.package import depends_on, license, requires, variant, version
from spack_repo.builtin.build_systems.cmake import CMakePackage


class MfpHpc(CMakePackage):
    """Forecasting, control and simulation with large populations of labelled particles
    that interact through a graphon."""

    git = Path(__file__).resolve().parents[5].as_uri()  # the checkout that holds this recipe

    license("BSD-3-Clause")

    version("main", branch="main")

    variant("libxsmm", default=True, when="target=x86_64:", description="Matrix products by LIBXSMM")

    requires("%c=gcc@16:", msg="mfp_hpc is C23 and requires GCC 16")

    depends_on("c", type="build")
    depends_on("cmake@4.4:", type="build")
    depends_on("pkgconfig", type="build")
    depends_on("mpi")
    depends_on("petsc@3.18: +mpi +double ~complex")
    depends_on("sundials@6.4: +ARKODE precision=double")
    depends_on("hdf5@1.10: +mpi")
    depends_on("openblas")
    depends_on("libxsmm@2: +shared", when="+libxsmm")
    depends_on("jansson")
    depends_on("libarchive")
    depends_on("utf8proc")
    depends_on("xxhash@0.8:")
    depends_on("zlib-api")
    depends_on("iconv")

    def cmake_args(self) -> list[str]:
        return [
            self.define("BUILD_TESTING", False),
            self.define("BLA_VENDOR", "OpenBLAS"),
            self.define("MFP_USE_LIBXSMM", self.spec.satisfies("+libxsmm")),
        ]
