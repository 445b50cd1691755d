# Finds the libraries, and gathers them with the compiler options in the target mfp_options.
# Nothing is downloaded. On a cluster, modules set PKG_CONFIG_PATH and CMAKE_PREFIX_PATH, or PETSC_DIR.

if(DEFINED ENV{PETSC_DIR})
  list(APPEND CMAKE_PREFIX_PATH "$ENV{PETSC_DIR}/$ENV{PETSC_ARCH}" "$ENV{PETSC_DIR}")
endif()

# CMake would search the system before a conda environment, whose compiler cannot use the system's libraries.
string(FIND "${CMAKE_C_COMPILER}" "$ENV{CONDA_PREFIX}/" conda_position)
if(DEFINED ENV{CONDA_PREFIX} AND conda_position EQUAL 0)
  list(APPEND CMAKE_PREFIX_PATH "$ENV{CONDA_PREFIX}")
endif()

# mfp_require(FOUND_VARIABLE LIBRARY DEBIAN_PACKAGE) stops with the package to install if a search failed.
function(mfp_require found library package)
  if(NOT ${found})
    message(FATAL_ERROR "${library} was not found. On Debian or Ubuntu, install the package ${package}; "
                        "jobs/install_packages.sh installs all of them. For other systems, see doc/install.md.")
  endif()
endfunction()

find_package(MPI COMPONENTS C)
mfp_require(MPI_C_FOUND MPI libopenmpi-dev)
find_package(PkgConfig)
mfp_require(PkgConfig_FOUND pkg-config pkg-config)
pkg_check_modules(PETSC IMPORTED_TARGET PETSc>=3.18)
mfp_require(PETSC_FOUND "PETSc 3.18 or later" libpetsc-real-dev)
set(modules jansson libarchive libutf8proc libxxhash zlib)
set(packages libjansson-dev libarchive-dev libutf8proc-dev libxxhash-dev zlib1g-dev)
foreach(module package IN ZIP_LISTS modules packages)
  pkg_check_modules(${module} QUIET ${module})
  mfp_require(${module}_FOUND ${module} ${package})
endforeach()
pkg_check_modules(UTILITIES REQUIRED IMPORTED_TARGET ${modules})
find_package(Threads REQUIRED)
find_package(Iconv REQUIRED)
set(MFP_SYSTEM_LIBRARIES Threads::Threads Iconv::Iconv ${CMAKE_DL_LIBS} rt m)
find_package(LAPACK) # and BLAS
mfp_require(LAPACK_FOUND "BLAS with LAPACK" libopenblas-dev)

set(HDF5_PREFER_PARALLEL ON)
find_package(HDF5 1.10 COMPONENTS C)
mfp_require(HDF5_FOUND "Parallel HDF5 1.10 or later" libhdf5-openmpi-dev)
if(NOT HDF5_IS_PARALLEL)
  message(FATAL_ERROR "The HDF5 in ${HDF5_INCLUDE_DIRS} is serial; install libhdf5-openmpi-dev, or set "
                      "HDF5_ROOT to a parallel one")
endif()

find_path(SUNDIALS_INCLUDE_DIR arkode/arkode_arkstep.h)
mfp_require(SUNDIALS_INCLUDE_DIR SUNDIALS libsundials-dev)
find_library(SUNDIALS_ARKODE sundials_arkode REQUIRED)
find_library(SUNDIALS_CORE NAMES sundials_core sundials_generic REQUIRED) # renamed in SUNDIALS 7
find_path(CBLAS_INCLUDE_DIR cblas.h PATH_SUFFIXES openblas)
mfp_require(CBLAS_INCLUDE_DIR cblas.h libopenblas-dev)

add_library(mfp_options INTERFACE)
target_include_directories(mfp_options INTERFACE "${PROJECT_SOURCE_DIR}/src" "${PROJECT_SOURCE_DIR}/include")
target_include_directories(mfp_options SYSTEM INTERFACE ${HDF5_INCLUDE_DIRS} ${SUNDIALS_INCLUDE_DIR}
                           ${CBLAS_INCLUDE_DIR})

if(MFP_USE_LIBXSMM AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  find_path(XSMM_INCLUDE_DIR libxsmm.h)
  find_library(XSMM_LIBRARY xsmm)
  if(XSMM_INCLUDE_DIR AND XSMM_LIBRARY) # conda-forge's LIBXSMM 2.0 links only with glibc 2.38 or later
    include(CheckSymbolExists)
    block()
      set(CMAKE_REQUIRED_INCLUDES ${XSMM_INCLUDE_DIR})
      set(CMAKE_REQUIRED_LIBRARIES ${XSMM_LIBRARY} BLAS::BLAS ${MFP_SYSTEM_LIBRARIES})
      check_symbol_exists(libxsmm_init libxsmm.h XSMM_LINKS)
    endblock()
  endif()
endif()
if(MFP_USE_LIBXSMM AND XSMM_LINKS)
  message(STATUS "Matrix products: ${XSMM_LIBRARY}")
  target_compile_definitions(mfp_options INTERFACE MFP_HAVE_LIBXSMM)
  target_include_directories(mfp_options SYSTEM INTERFACE ${XSMM_INCLUDE_DIR})
  target_link_libraries(mfp_options INTERFACE ${XSMM_LIBRARY})
else()
  message(STATUS "Matrix products: CBLAS, as LIBXSMM is not used")
endif()

target_link_libraries(mfp_options INTERFACE ${SUNDIALS_ARKODE} ${SUNDIALS_CORE}
                      PkgConfig::PETSC ${HDF5_C_LIBRARIES} PkgConfig::UTILITIES LAPACK::LAPACK BLAS::BLAS
                      MPI::MPI_C ${MFP_SYSTEM_LIBRARIES})

target_compile_definitions(mfp_options INTERFACE _GNU_SOURCE MFP_VERSION="${PROJECT_VERSION}")
target_compile_options(mfp_options INTERFACE -Wall -Wextra -Wshadow -Wno-missing-field-initializers
                       -fopenmp-simd -fno-math-errno -fno-trapping-math
                       $<$<BOOL:${MFP_WERROR}>:-Werror> $<$<BOOL:${MFP_NATIVE}>:-march=native>)
# GCC cannot see that PETSc's error path never returns success, and so doubts every output argument.
target_compile_options(mfp_options INTERFACE -Wno-maybe-uninitialized)
if(MFP_SANITIZE)
  target_compile_options(mfp_options INTERFACE -g -fsanitize=${MFP_SANITIZE} -fno-sanitize-recover=all)
  target_link_options(mfp_options INTERFACE -fsanitize=${MFP_SANITIZE})
endif()
