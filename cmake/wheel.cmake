# The wheel holds the converter once, in the shared library.
find_package(nanobind CONFIG REQUIRED)
nanobind_add_module(_native NB_SUPPRESS_WARNINGS python/native.cc)
target_compile_definitions(_native PRIVATE TENSORFERRY_VERSION="${PROJECT_VERSION}")
target_include_directories(_native PRIVATE src)
target_link_libraries(_native PRIVATE library)
target_sources(library PRIVATE src/tools/tensorferry/process.cc)
target_link_libraries(tensorferry_cli PRIVATE library)

# Debian 12's libstdc++ is older than GCC 16's. libgcc_s stays shared, so that an exception from protobuf or oneDNN,
# which use the system's libstdc++, is unwound by the same code that raised it.
foreach(target library _native)
  target_link_options(${target} PRIVATE -static-libstdc++ LINKER:--exclude-libs=ALL)
endforeach()

# The path from bin/ to the package: in a virtual environment or with --user; on Debian and Fedora; with --target.
set(python python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR})
set(command_rpath lib/${python}/site-packages lib/${python}/dist-packages lib64/${python}/site-packages .)
list(TRANSFORM command_rpath REPLACE ".+" "$ORIGIN/../\\0/tensorferry")
set_target_properties(tensorferry_cli PROPERTIES INSTALL_RPATH "${command_rpath}")
set_target_properties(_native PROPERTIES INSTALL_RPATH "$ORIGIN")
install(TARGETS library _native DESTINATION tensorferry)
install(TARGETS tensorferry_cli DESTINATION ${SKBUILD_SCRIPTS_DIR})
