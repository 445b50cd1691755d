set(toolchain_advice "Create the conda environment in jobs/conda.yml to get it; see doc/install.md.")
if(CMAKE_VERSION VERSION_LESS 4.4)
  message(FATAL_ERROR "mfp_hpc requires CMake 4.4 or later, found ${CMAKE_VERSION}. ${toolchain_advice}")
endif()
cmake_minimum_required(VERSION 4.4)
project(mfp_hpc VERSION 0.2.0 LANGUAGES C
        DESCRIPTION "Large populations of labelled particles that interact through a graphon")
if(NOT CMAKE_C_COMPILER_ID STREQUAL GNU OR CMAKE_C_COMPILER_VERSION VERSION_LESS 16)
  message(FATAL_ERROR "mfp_hpc requires GCC 16 or later, found ${CMAKE_C_COMPILER_ID} ${CMAKE_C_COMPILER_VERSION}. "
                      "${toolchain_advice}")
endif()

option(MFP_NATIVE "Tune all code, and not only the kernels, for this processor" OFF)
option(MFP_WERROR "Treat warnings as errors" OFF)
option(MFP_USE_LIBXSMM "Use LIBXSMM for matrix products if it is found" ON)
set(MFP_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_STANDARD 23)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

include(CTest)
include(cmake/Dependencies.cmake)
include(cmake/Layers.cmake)

# The layers of src/, from the ground up. Only the second list depends on the networks' number type.
mfp_add_layers(mfp_ground base io)
set(MFP_NUMERIC_LAYERS backend formula graphon model nn particles train tasks api cli)
mfp_add_layers(mfp_numeric ${MFP_NUMERIC_LAYERS})

# The program and the tests link this archive, in which every internal name can be seen.
add_library(mfp STATIC $<TARGET_OBJECTS:mfp_ground> $<TARGET_OBJECTS:mfp_numeric>)
target_link_libraries(mfp PRIVATE mfp_options)

add_executable(mfp_hpc src/main.c)
target_link_libraries(mfp_hpc PRIVATE mfp mfp_options)

# Users link libmfp.so, which shows only the names of include/mfp.
add_library(mfp_shared SHARED $<TARGET_OBJECTS:mfp_ground> $<TARGET_OBJECTS:mfp_numeric>)
add_library(mfp::mfp ALIAS mfp_shared)
target_link_libraries(mfp_shared PUBLIC MPI::MPI_C PRIVATE mfp_options)
target_include_directories(mfp_shared INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_options(mfp_shared PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/mfp.map")
set_target_properties(mfp_shared PROPERTIES OUTPUT_NAME mfp EXPORT_NAME mfp VERSION ${PROJECT_VERSION}
                      SOVERSION 0.1 # the oldest release whose programs run without relinking
                      LINK_DEPENDS "${PROJECT_SOURCE_DIR}/cmake/mfp.map")
if(MFP_SANITIZE) # a program must load the sanitizers' runtime before the library
  target_link_options(mfp_shared INTERFACE -fsanitize=${MFP_SANITIZE})
endif()

include(cmake/Python.cmake)
if(NOT SKBUILD)
  include(cmake/Install.cmake)
endif()

if(BUILD_TESTING)
  set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
  add_subdirectory(examples)
  unset(CMAKE_RUNTIME_OUTPUT_DIRECTORY)
  add_executable(gemm_peak benchmarks/gemm_peak.c)
  target_link_libraries(gemm_peak PRIVATE mfp mfp_options)
  add_library(traffic MODULE benchmarks/scaling/traffic.c)
  target_link_libraries(traffic PRIVATE MPI::MPI_C)
  add_subdirectory(tests)
endif()
