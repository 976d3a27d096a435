# Each directory is one target, and may include only those before it. scripts/check_layers.py enforces this list.
set(layers support ir ops eval rewrite decompositions analysis transforms formats frontends data quantization
           verification backends api report driver tools)

add_library(layer_settings INTERFACE)
target_include_directories(layer_settings INTERFACE . ${PROJECT_SOURCE_DIR}/include)
target_include_directories(layer_settings SYSTEM INTERFACE ${FP16_INCLUDE_DIR} ${HDF5_INCLUDE_DIR} ${PROTOZERO_INCLUDE_DIR})
target_compile_definitions(layer_settings INTERFACE TENSORFERRY_VERSION="${PROJECT_VERSION}")
# Models wrap integers on overflow, and runtimes round every product before adding to it.
target_compile_options(layer_settings INTERFACE -Wall -Wextra -Wno-missing-field-initializers -fwrapv -ffp-contract=off)
target_link_libraries(
  layer_settings
  INTERFACE schemas CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX PNG::PNG ${dnnl_LIBRARY}
            ${exif_LIBRARY} ${hdf5_libraries} ${isal_LIBRARY} ${minizip_LIBRARY} ${turbojpeg_LIBRARY})

add_library(tensorferry STATIC)
target_link_libraries(tensorferry PUBLIC layer_settings)

foreach(layer ${layers})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${layer}/*.cc ${layer}/*.h)
  # These belong to the executables and the shared library.
  list(FILTER sources EXCLUDE REGEX "/tools/(library/|opt/|tensorferry/(main|process).cc$)")
  add_library(${layer} OBJECT ${sources})
  set_target_properties(${layer} PROPERTIES LINKER_LANGUAGE CXX)
  target_link_libraries(${layer} PRIVATE layer_settings)
  target_sources(tensorferry PRIVATE $<TARGET_OBJECTS:${layer}>)
endforeach()

file(GLOB kernels ops/*.cc support/strided.cc support/tensor.cc verification/distance.cc verification/rounding.cc
     verification/ties.cc verification/trace.cc)
if(CMAKE_BUILD_TYPE STREQUAL Release)
  set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
elseif(CMAKE_BUILD_TYPE STREQUAL Debug)
  # Unoptimized kernels are too slow for real models.
  set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
endif()
if(CMAKE_BUILD_TYPE MATCHES "^(Debug|sanitize)$")
  # Without optimization, most of a file's compile time goes into these.
  target_precompile_headers(rewrite PRIVATE <algorithm> <cmath> <expected> <map> <ranges> <set> ops/ops.h rewrite/pass.h
                            support/error.h support/file.h)
  list(REMOVE_ITEM layers rewrite)
  foreach(layer ${layers})
    target_precompile_headers(${layer} REUSE_FROM rewrite)
  endforeach()
endif()

add_executable(tensorferry_cli tools/tensorferry/main.cc)
set_target_properties(tensorferry_cli PROPERTIES OUTPUT_NAME tensorferry)
target_include_directories(tensorferry_cli PRIVATE .)

file(GLOB opt_sources CONFIGURE_DEPENDS tools/opt/*.cc)
add_executable(tensorferry-opt ${opt_sources})
target_link_libraries(tensorferry-opt PRIVATE tensorferry)
