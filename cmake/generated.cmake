# The `schemas` target: code generated from the .proto and .fbs files, and files that are compiled in as strings.
set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
foreach(format onnx tensorflow)
  set(directory ${PROJECT_SOURCE_DIR}/src/formats/${format})
  add_custom_command(
    OUTPUT ${generated}/${format}.pb.cc ${generated}/${format}.pb.h
    COMMAND protobuf::protoc --cpp_out=${generated} -I ${directory} ${directory}/${format}.proto
    DEPENDS ${directory}/${format}.proto)
endforeach()
add_custom_command(
  OUTPUT ${generated}/tflite_generated.h
  COMMAND ${FLATC} --cpp --scoped-enums --gen-mutable -o ${generated} ${PROJECT_SOURCE_DIR}/src/formats/tflite/tflite.fbs
  DEPENDS src/formats/tflite/tflite.fbs)

file(GLOB embedded src/report/*.html src/report/*.js src/verification/*.py)
foreach(path ${embedded} ${DAGRE})
  cmake_path(GET path FILENAME name)
  file(READ ${path} text)
  file(CONFIGURE OUTPUT ${generated}/${name}.inc CONTENT "R\"embedded(@text@)embedded\"" @ONLY)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
endforeach()

add_library(schemas STATIC ${generated}/onnx.pb.cc ${generated}/tensorflow.pb.cc ${generated}/tflite_generated.h)
target_include_directories(schemas SYSTEM PUBLIC ${generated})
target_link_libraries(schemas PUBLIC protobuf::libprotobuf)
