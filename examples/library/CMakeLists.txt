cmake_minimum_required(VERSION 4.4)
project(ferry LANGUAGES CXX)

# The oldest standard that the installed headers support.
set(CMAKE_CXX_STANDARD 17)
find_package(tensorferry 0.1 REQUIRED)

add_executable(quantize quantize.cc)
target_link_libraries(quantize PRIVATE tensorferry::tensorferry)

add_executable(ferry main.cc)
target_link_libraries(ferry PRIVATE tensorferry::tensorferry)
