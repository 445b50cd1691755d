# cmake --install and CPack. Nothing installed names the prefix, so the tree can be moved.

include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(shared_files "${CMAKE_INSTALL_DATADIR}/mfp_hpc")
set(generated_files "(postprocess/build|examples/(build|out)|__pycache__|\\.(mypy|ruff|pytest)_cache|[^/]*\\.egg-info)")
set(package_files "${CMAKE_INSTALL_LIBDIR}/cmake/mfp")

# The libraries that were built against are found again without their modules or environment.
set_target_properties(mfp_hpc mfp_shared PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS mfp_hpc)
install(TARGETS mfp_shared EXPORT mfp-targets INCLUDES DESTINATION "${CMAKE_INSTALL_INCLUDEDIR}")
install(DIRECTORY include/mfp TYPE INCLUDE)
install(DIRECTORY input examples jobs postprocess DESTINATION "${shared_files}" USE_SOURCE_PERMISSIONS
        REGEX "/${generated_files}$" EXCLUDE)
file(GLOB notices CONFIGURE_DEPENDS *.md LICENSE* CITATION.cff)
install(FILES ${notices} TYPE DOC)
install(DIRECTORY doc TYPE DOC)

install(EXPORT mfp-targets NAMESPACE mfp:: DESTINATION "${package_files}")
write_basic_package_version_file(mfp-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/mfp-config.cmake "${PROJECT_BINARY_DIR}/mfp-config-version.cmake"
        DESTINATION "${package_files}")

file(RELATIVE_PATH libdir_to_includedir "${CMAKE_INSTALL_FULL_LIBDIR}" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file(cmake/mfp.pc.in mfp.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/mfp.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME "mfp_hpc-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR}")
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_PACKAGE_FILE_NAME "mfp_hpc-${PROJECT_VERSION}")
set(CPACK_VERBATIM_VARIABLES ON)

# Builds, data and results gather in a checkout, so the source archive takes only the directories and files named.
set(CPACK_SOURCE_INSTALLED_DIRECTORIES "")
foreach(directory benchmarks cmake doc examples include input jobs postprocess python src tests)
  list(APPEND CPACK_SOURCE_INSTALLED_DIRECTORIES "${PROJECT_SOURCE_DIR}/${directory}" "/${directory}")
endforeach()
list(APPEND CPACK_SOURCE_INSTALLED_DIRECTORIES "${PROJECT_BINARY_DIR}/top_level" /)
foreach(file IN LISTS notices ITEMS CMakeLists.txt pyproject.toml)
  get_filename_component(name "${file}" NAME)
  configure_file("${file}" "top_level/${name}" COPYONLY)
endforeach()
set(CPACK_SOURCE_IGNORE_FILES "/${generated_files}/")
include(CPack)
