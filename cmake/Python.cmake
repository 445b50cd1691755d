# The Python package mfp, which loads libmfp.so from its own directory.

# With build/python and postprocess/src on PYTHONPATH, it imports from the build tree.
set(package_directory "${PROJECT_BINARY_DIR}/python/mfp")
file(GLOB modules CONFIGURE_DEPENDS python/mfp/*.py python/mfp/py.typed)
file(REMOVE_RECURSE "${package_directory}")
file(MAKE_DIRECTORY "${package_directory}")
foreach(module IN LISTS modules ITEMS "${PROJECT_BINARY_DIR}/libmfp.so")
  cmake_path(GET module FILENAME name)
  file(CREATE_LINK "${module}" "${package_directory}/${name}" SYMBOLIC)
endforeach()

# `pip install .` runs this through scikit-build-core. A wheel holds no symbolic links, so no versioned name.
if(SKBUILD)
  set_property(TARGET mfp_shared PROPERTY VERSION)
  set_property(TARGET mfp_shared PROPERTY SOVERSION)
  set_target_properties(mfp_hpc mfp_shared PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  install(TARGETS mfp_shared LIBRARY DESTINATION mfp)
  install(TARGETS mfp_hpc RUNTIME DESTINATION "${SKBUILD_SCRIPTS_DIR}")
  install(DIRECTORY input DESTINATION "${SKBUILD_DATA_DIR}/share/mfp_hpc")
endif()
