cmake_minimum_required(VERSION 3.18)
project(streamprof LANGUAGES CXX)

find_package(Threads REQUIRED)

# scikit-build-core puts the build environment's site-packages, and so NVIDIA's header wheels, on the prefix path.
find_path(CUDA_HEADERS cupti.h PATHS ${CMAKE_PREFIX_PATH} PATH_SUFFIXES nvidia/cu13/include NO_DEFAULT_PATH REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(streamprof MODULE ${sources})
target_compile_features(streamprof PRIVATE cxx_std_17)
target_compile_options(streamprof PRIVATE -Wall -Wextra -Wshadow)
target_include_directories(streamprof SYSTEM PRIVATE ${CUDA_HEADERS})
target_link_libraries(streamprof PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

# The library lives inside other people's programs: it brings its own C++ runtime, exports only its entry points,
# and is never unloaded, since CUPTI keeps pointers into it.
target_link_options(streamprof PRIVATE
  -static-libstdc++ -static-libgcc
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete LINKER:--no-undefined)

install(TARGETS streamprof DESTINATION streamprof/capture)
install(FILES ../../../examples/frame_loop.py DESTINATION streamprof/cli)
