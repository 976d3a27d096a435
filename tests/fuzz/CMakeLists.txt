# One libFuzzer target for each frontend. They link only in the build types of cmake/sanitizers.cmake.
add_library(fuzzing OBJECT files.cc mutate.cc pipeline.cc)
target_link_libraries(fuzzing PUBLIC tensorferry)
target_link_options(fuzzing PUBLIC -fsanitize=fuzzer LINKER:--wrap=_Znwm,--wrap=_Znam)
# Coverage of the mutator must not guide the fuzzer.
set_source_files_properties(files.cc mutate.cc PROPERTIES COMPILE_OPTIONS $<$<CONFIG:fuzz>:-fno-sanitize=all>)

add_custom_target(fuzzers)
foreach(format Keras ONNX PyTorch TensorFlow TFLite)
  string(TOLOWER ${format} reader)
  string(REPLACE pytorch pt2 reader ${reader})
  add_executable(fuzz_${reader} target.cc)
  target_compile_definitions(fuzz_${reader} PRIVATE FORMAT="${format}")
  target_link_libraries(fuzz_${reader} PRIVATE fuzzing)
  add_dependencies(fuzzers fuzz_${reader})
endforeach()
