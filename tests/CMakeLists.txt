# The program again with networks in double precision, so that finite differences can check gradients.
mfp_add_layers(mfp_numeric_double ${MFP_NUMERIC_LAYERS})
target_compile_definitions(mfp_numeric_double PRIVATE MFP_DOUBLE)
add_library(mfp_double STATIC $<TARGET_OBJECTS:mfp_ground> $<TARGET_OBJECTS:mfp_numeric_double>)
add_executable(mfp_hpc_double ../src/main.c)
target_link_libraries(mfp_hpc_double PRIVATE mfp_double mfp_options)
set_target_properties(mfp_hpc_double PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")

set(launcher_environment OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
    OMPI_MCA_mpi_yield_when_idle=1 MFP_CACHE_DIR=${PROJECT_BINARY_DIR}/kernel_cache)

function(add_unit_test_on_ranks name ranks)
  add_test(NAME unit.${name}.${ranks}
           COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${ranks} $<TARGET_FILE:${name}>)
  set_tests_properties(unit.${name}.${ranks} PROPERTIES LABELS unit TIMEOUT 300 ENVIRONMENT "${launcher_environment}")
endfunction()

# unit/test_NAME.c runs on one rank; test_NAME_ranks.c also on three; test_NAME_double.c in double precision.
pkg_check_modules(CMOCKA IMPORTED_TARGET cmocka)
if(CMOCKA_FOUND)
  file(GLOB unit_tests CONFIGURE_DEPENDS unit/test_*.c)
else()
  message(STATUS "Unit tests are left out: they need cmocka")
endif()
foreach(source IN LISTS unit_tests)
  get_filename_component(name "${source}" NAME_WE)
  add_executable(${name} "${source}")
  target_include_directories(${name} PRIVATE .)
  target_compile_definitions(${name} PRIVATE MFP_FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}/fixtures")
  if(name MATCHES "_double")
    target_compile_definitions(${name} PRIVATE MFP_DOUBLE)
    target_link_libraries(${name} PRIVATE mfp_double)
  else()
    target_link_libraries(${name} PRIVATE mfp)
  endif()
  target_link_libraries(${name} PRIVATE mfp_options PkgConfig::CMOCKA)
  add_test(NAME unit.${name} COMMAND ${name})
  set_tests_properties(unit.${name} PROPERTIES LABELS unit TIMEOUT 300 ENVIRONMENT "${launcher_environment}")
  if(name MATCHES "_ranks")
    add_unit_test_on_ranks(${name} 3)
  endif()
endforeach()
if(CMOCKA_FOUND)
  add_unit_test_on_ranks(test_butterfly_ranks 12) # three stages
endif()

# system/test_NAME.py runs the program as a user would.
find_package(Python3 COMPONENTS Interpreter)
execute_process(COMMAND "${Python3_EXECUTABLE}" -c "import h5py, matplotlib, pytest, scipy, xarray" RESULT_VARIABLE missing ERROR_QUIET)
if(missing)
  message(STATUS "System tests are left out: they need Python with tests/requirements.txt")
else()
  file(GLOB system_tests CONFIGURE_DEPENDS system/test_*.py)
endif()
foreach(source IN LISTS system_tests)
  get_filename_component(name "${source}" NAME_WE)
  set(command "${Python3_EXECUTABLE}" -m pytest -q -p no:cacheprovider "${source}")
  if(name STREQUAL test_slurm) # starts daemons, so only on request: ctest -C slurm -L slurm
    set(label slurm)
    add_test(NAME system.${name} CONFIGURATIONS slurm COMMAND ${command})
  else()
    set(label system)
    add_test(NAME system.${name} COMMAND ${command})
  endif()
  set_tests_properties(system.${name} PROPERTIES LABELS ${label} TIMEOUT 900
                       ENVIRONMENT "MFP_BUILD=${PROJECT_BINARY_DIR};MPIEXEC=${MPIEXEC_EXECUTABLE}")
endforeach()
