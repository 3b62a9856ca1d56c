# A user's project: it sees only what is installed under CMAKE_PREFIX_PATH.
cmake_minimum_required(VERSION 3.16)
project(penstock_tests LANGUAGES C CXX)

find_package(penstock REQUIRED)
find_package(Threads REQUIRED)
enable_testing()

set(CMAKE_C_STANDARD 99)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_EXTENSIONS OFF)
set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
add_compile_options(-Wall -Wextra -Wpedantic -Wconversion -Werror ${sanitizers})
add_link_options(${sanitizers})

add_executable(calls calls.c)
target_link_libraries(calls penstock::static Threads::Threads)
add_test(NAME calls COMMAND calls)

add_executable(wrapper wrapper.cpp)
target_link_libraries(wrapper penstock::penstock)
add_test(NAME wrapper COMMAND wrapper)

# test_flood.py runs it.
add_executable(flood ../../tests/flood.cpp)
target_link_libraries(flood penstock::penstock)
