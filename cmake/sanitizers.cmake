# Two clang build types with ASan, UBSan and libstdc++ assertions. `sanitize` is unoptimized; `fuzz` is optimized and
# has libFuzzer's coverage instrumentation. The disabled UBSan checks double the code size, and ASan covers them.
set(checks "-gline-tables-only -D_GLIBCXX_ASSERTIONS -fsanitize=address,undefined")
set(disabled_checks "-fno-sanitize=function,null,object-size,vptr -fno-sanitize-recover=all")
set(CMAKE_CXX_FLAGS_SANITIZE "-O0 ${checks} ${disabled_checks}")
set(CMAKE_CXX_FLAGS_FUZZ "-O1 ${checks},fuzzer-no-link ${disabled_checks}")
