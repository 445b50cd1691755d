# Builds the examples against an installed libmfp:
#
#     cmake -S examples -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
cmake_minimum_required(VERSION 3.18)
project(mfp_examples LANGUAGES C)

if(NOT TARGET mfp::mfp)
  find_package(mfp 0.1 REQUIRED)
endif()

foreach(name run_deck forecast feedback callbacks)
  add_executable(example_${name} ${name}.c)
  target_link_libraries(example_${name} PRIVATE mfp::mfp m)
endforeach()
