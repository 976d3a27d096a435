#include "tools/tensorferry/process.h"

int main(int argc, char** argv) { return tensorferry::cli::run_main(argc, argv); }
