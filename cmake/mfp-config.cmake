# find_package(mfp) gives the target mfp::mfp, with MPI for whichever of C and C++ the project uses.
include(CMakeFindDependencyMacro)
enable_language(C)
find_dependency(MPI)
include("${CMAKE_CURRENT_LIST_DIR}/mfp-targets.cmake")
if(TARGET MPI::MPI_CXX)
  set_property(TARGET mfp::mfp APPEND PROPERTY INTERFACE_LINK_LIBRARIES MPI::MPI_CXX)
endif()
