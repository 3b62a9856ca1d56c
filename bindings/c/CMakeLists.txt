cmake_minimum_required(VERSION 3.16)

file(STRINGS ../Cargo.toml version_line REGEX "^version = ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(penstock VERSION ${version} LANGUAGES C)

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux" OR CMAKE_CROSSCOMPILING)
  message(FATAL_ERROR "This build is for Linux, on the machine's own architecture")
endif()
find_program(CARGO cargo HINTS "$ENV{HOME}/.cargo/bin")
if(NOT CARGO)
  message(FATAL_ERROR "cargo was not found: penstock needs a Rust toolchain to build")
endif()
set(PENSTOCK_TARGET_DIR "${PROJECT_BINARY_DIR}/cargo" CACHE PATH "Where cargo builds")

# Cargo knows what is out of date, so it always runs.
add_custom_target(penstock_libraries ALL
  COMMAND "${CARGO}" build --profile c --lib --target-dir "${PENSTOCK_TARGET_DIR}"
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  USES_TERMINAL VERBATIM)

# build.rs gives the library this name.
set(soname libpenstock.so.0)
# What Rust's standard library needs beside the static library.
set(system_libraries pthread dl m rt util)
set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/penstock")

configure_package_config_file(cmake/penstock-config.cmake.in penstock-config.cmake
  INSTALL_DESTINATION "${package_dir}"
  PATH_VARS CMAKE_INSTALL_INCLUDEDIR CMAKE_INSTALL_LIBDIR)
write_basic_package_version_file(penstock-config-version.cmake COMPATIBILITY SameMajorVersion)

# Paths start from the file's own place, so that `cmake --install --prefix` works.
file(RELATIVE_PATH pc_to_include
  "${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
list(JOIN system_libraries " -l" pc_system_libraries)
configure_file(cmake/penstock.pc.in penstock.pc @ONLY)
file(CREATE_LINK ${soname} "${PROJECT_BINARY_DIR}/libpenstock.so" SYMBOLIC)

install(FILES ../../LICENSE-APACHE ../../LICENSE-MIT TYPE DOC)
install(FILES include/penstock.h include/penstock.hpp TYPE INCLUDE)
install(FILES "${PENSTOCK_TARGET_DIR}/c/libpenstock.so" TYPE LIB RENAME ${soname})
install(FILES "${PENSTOCK_TARGET_DIR}/c/libpenstock.a" "${PROJECT_BINARY_DIR}/libpenstock.so"
  TYPE LIB)
install(FILES "${PROJECT_BINARY_DIR}/penstock.pc" DESTINATION "${CMAKE_INSTALL_LIBDIR}/pkgconfig")
install(FILES
  "${PROJECT_BINARY_DIR}/penstock-config.cmake"
  "${PROJECT_BINARY_DIR}/penstock-config-version.cmake"
  DESTINATION "${package_dir}")
