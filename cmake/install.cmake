# What is installed: into a wheel, the library with the command and the Python module as its clients; otherwise the
# command and the C++ library.

# --exclude-libs hides the static library's symbols, so the exported functions are compiled into this target.
add_library(library SHARED src/driver/entry_points.cc src/tools/library/library.cc src/tools/library/streams.cc)
add_library(tensorferry::tensorferry ALIAS library)
set_target_properties(library PROPERTIES OUTPUT_NAME tensorferry EXPORT_NAME tensorferry)
target_include_directories(library PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
target_compile_features(library INTERFACE cxx_std_17)
target_link_libraries(library PRIVATE tensorferry)
target_link_options(library PRIVATE LINKER:--exclude-libs=ALL,--wrap=stdin,--wrap=stdout,--wrap=stderr)

if(SKBUILD)
  include(cmake/wheel.cmake)
  return()
endif()

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

target_sources(tensorferry_cli PRIVATE src/tools/tensorferry/process.cc)
target_link_libraries(tensorferry_cli PRIVATE tensorferry)
set_target_properties(library PROPERTIES VERSION ${PROJECT_VERSION}
                                         SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

# Only so that the linter knows how to compile them; the tests build them against the installed copy.
add_library(examples OBJECT EXCLUDE_FROM_ALL examples/library/main.cc examples/library/quantize.cc)
target_link_libraries(examples PRIVATE library)

set(package_directory ${CMAKE_INSTALL_LIBDIR}/cmake/tensorferry)
write_basic_package_version_file(tensorferryConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(TARGETS tensorferry_cli)
install(TARGETS library EXPORT tensorferry)
install(DIRECTORY include/ DESTINATION include)
install(EXPORT tensorferry NAMESPACE tensorferry:: FILE tensorferryConfig.cmake DESTINATION ${package_directory})
install(FILES ${PROJECT_BINARY_DIR}/tensorferryConfigVersion.cmake DESTINATION ${package_directory})
