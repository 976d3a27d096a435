cmake_minimum_required(VERSION 4.4)
project(tensorferry VERSION 0.1.0 LANGUAGES CXX)

option(TENSORFERRY_TESTS "Build the unit tests" ON)

set(CMAKE_CXX_STANDARD 23)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
# One set of objects serves the command, the shared library and the Python module.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

include(cmake/compiler.cmake)
include(cmake/sanitizers.cmake)
include(cmake/dependencies.cmake)

set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
foreach(format onnx tensorflow)
  set(folder ${PROJECT_SOURCE_DIR}/src/formats/${format})
  add_custom_command(
    OUTPUT ${generated}/${format}.pb.cc ${generated}/${format}.pb.h
    COMMAND protobuf::protoc --cpp_out=${generated} -I ${folder} ${folder}/${format}.proto
    DEPENDS ${folder}/${format}.proto)
endforeach()
add_custom_command(
  OUTPUT ${generated}/tflite_generated.h
  COMMAND ${FLATC} --cpp --scoped-enums --gen-mutable -o ${generated} ${PROJECT_SOURCE_DIR}/src/formats/tflite/tflite.fbs
  DEPENDS src/formats/tflite/tflite.fbs)
# The report's page and the script for --real are compiled in, as string literals.
file(GLOB embedded src/report/*.html src/report/*.js src/verify/*.py)
foreach(path ${embedded} ${DAGRE})
  get_filename_component(name ${path} NAME)
  file(READ ${path} text)
  file(CONFIGURE OUTPUT ${generated}/${name}.inc CONTENT "R\"embedded(@text@)embedded\"" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
endforeach()
add_library(schemas STATIC ${generated}/onnx.pb.cc ${generated}/tensorflow.pb.cc ${generated}/tflite_generated.h)
target_include_directories(schemas SYSTEM PUBLIC ${generated})
target_link_libraries(schemas PUBLIC protobuf::libprotobuf)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS src/*.cc)
list(FILTER sources EXCLUDE REGEX "/src/(cli|library|opt)/[^/]*$")
add_library(tensorferry STATIC ${sources})
target_include_directories(tensorferry PUBLIC src PRIVATE ${FP16_INCLUDE_DIR} ${PROTOZERO_INCLUDE_DIR})
target_link_libraries(tensorferry PUBLIC fmt::fmt PRIVATE schemas OpenMP::OpenMP_CXX nlohmann_json::nlohmann_json)
target_link_libraries(tensorferry PRIVATE PNG::PNG ${dnnl_LIBRARY} ${exif_LIBRARY} ${minizip_LIBRARY} ${turbojpeg_LIBRARY}
                                          ${isal_LIBRARY})
target_link_libraries(tensorferry INTERFACE ${hdf5_libraries})
target_include_directories(tensorferry SYSTEM PRIVATE ${HDF5_INCLUDE_DIR})
# Models wrap integers on overflow, and runtimes round every product before adding to it.
target_compile_options(tensorferry PUBLIC -Wall -Wextra -Wno-missing-field-initializers -fwrapv -ffp-contract=off)
file(GLOB kernels src/ops/*.cc src/base/strided.cc src/base/tensor.cc)
set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS "$<$<CONFIG:Release>:-O3;-fno-trapping-math>")
if(CMAKE_BUILD_TYPE STREQUAL Debug)
  # Unoptimized kernels are too slow for real models.
  set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
endif()
if(CMAKE_BUILD_TYPE MATCHES "^(Debug|sanitize)$")
  # Without optimisation, most of a file's time goes into these.
  target_precompile_headers(tensorferry PRIVATE <algorithm> <cmath> <expected> <map> <ranges> <set> src/base/file.h src/ops/ops.h src/rewrite/rewrite.h)
endif()

# The command line is also how the C++ library and the Python module are called.
file(GLOB command_sources CONFIGURE_DEPENDS src/cli/*.cc)
list(FILTER command_sources EXCLUDE REGEX "/(main|process).cc$")
add_library(command STATIC ${command_sources})
target_compile_definitions(command PRIVATE TENSORFERRY_VERSION="${PROJECT_VERSION}")
target_link_libraries(command PUBLIC tensorferry PRIVATE CLI11::CLI11 nlohmann_json::nlohmann_json)

add_executable(tensorferry_cli src/cli/main.cc)
set_target_properties(tensorferry_cli PROPERTIES OUTPUT_NAME tensorferry)
target_include_directories(tensorferry_cli PRIVATE src)

file(GLOB opt_sources CONFIGURE_DEPENDS src/opt/*.cc)
add_executable(tensorferry-opt ${opt_sources})
target_link_libraries(tensorferry-opt PRIVATE tensorferry CLI11::CLI11)

include(cmake/install.cmake)

if(TENSORFERRY_TESTS)
  file(GLOB test_sources CONFIGURE_DEPENDS tests/unit/*.cc)
  add_executable(unit_tests EXCLUDE_FROM_ALL ${test_sources})
  target_compile_options(unit_tests PRIVATE -O0)
  target_compile_definitions(unit_tests PRIVATE TENSORFERRY_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_link_libraries(unit_tests PRIVATE tensorferry schemas GTest::gtest_main GTest::gmock)
  add_subdirectory(tests/fuzz EXCLUDE_FROM_ALL)
endif()
