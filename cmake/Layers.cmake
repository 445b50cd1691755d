# mfp_add_layers(TARGET DIRECTORY...) compiles directories of src/ into one object library.
# A file named *_simd.c is compiled once more for each instruction set; see src/backend/cpu/simd.h.

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(MFP_INSTRUCTION_SETS Avx2 Avx512)
endif()
set(MFP_Avx2_FLAGS -mavx2 -mfma)
set(MFP_Avx512_FLAGS ${MFP_Avx2_FLAGS} -mavx512f -mavx512vl -mavx512dq -mavx512bw -mprefer-vector-width=512)

function(mfp_add_layers target)
  list(TRANSFORM ARGN REPLACE ".+" "${PROJECT_SOURCE_DIR}/src/\\0/*.c" OUTPUT_VARIABLE patterns)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${patterns})
  set(kernels ${sources})
  list(FILTER kernels INCLUDE REGEX "_simd\\.c$")
  foreach(kernel IN LISTS kernels)
    file(RELATIVE_PATH name "${PROJECT_SOURCE_DIR}/src" "${kernel}")
    foreach(isa IN LISTS MFP_INSTRUCTION_SETS)
      # CMake compiles a file once in each target, so each variant needs a name of its own.
      set(variant "${CMAKE_CURRENT_BINARY_DIR}/${isa}/${name}")
      file(CONFIGURE OUTPUT "${variant}" CONTENT "#include \"${name}\"\n")
      set_source_files_properties("${variant}" PROPERTIES COMPILE_DEFINITIONS MFP_SIMD_SUFFIX=${isa}
                                  COMPILE_OPTIONS "${MFP_${isa}_FLAGS};-ffp-contract=fast")
      list(APPEND sources "${variant}")
    endforeach()
  endforeach()
  add_library(${target} OBJECT ${sources})
  target_link_libraries(${target} PRIVATE mfp_options)
endfunction()
