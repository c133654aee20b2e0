# The native kernels: one library for each family, instruction set and precision.
# They link against neither torch nor Python.
cmake_minimum_required(VERSION 3.20)
project(minidp LANGUAGES NONE)

set(FAMILIES dpa3 equivariant)

include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
    unset(CMAKE_CXX_COMPILER CACHE)  # so that the next build looks again
    message(WARNING "There is no C++ compiler, so minidp will use its slower PyTorch path.")
    return()
endif()
enable_language(CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_SHARED_MODULE_PREFIX _)  # named like Python modules, so that importlib finds them
separate_arguments(extra_flags UNIX_COMMAND "$ENV{MINIDP_BUILD_FLAGS}")
include_directories(.)
add_compile_options(-Wall -fno-math-errno -ffp-contract=fast ${extra_flags})
add_link_options(${extra_flags})

find_package(Threads REQUIRED)
link_libraries(Threads::Threads)
# Only GNU's OpenMP, on Linux, which torch also uses. A second runtime would fight torch's.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_NAME STREQUAL Linux)
    find_package(OpenMP)
    if(OpenMP_CXX_FOUND)
        link_libraries(OpenMP::OpenMP_CXX)
    endif()
endif()

set(instruction_sets portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
    list(APPEND instruction_sets avx2 avx512)
endif()
set(flags_avx2 -mavx2 -mfma)
set(flags_avx512 -mavx512f -mavx512dq -mavx512vl -mfma)
set(type_float32 float)
set(type_float64 double)

foreach(part ${FAMILIES} muon)
    file(GLOB part_sources ${part}/*.cpp)
    foreach(set ${instruction_sets})
        foreach(precision float32 float64)
            set(name ${part}_${set}_${precision})
            add_library(${name} MODULE ${part_sources})
            target_compile_definitions(${name} PRIVATE MINIDP_REAL=${type_${precision}})
            target_compile_options(${name} PRIVATE ${flags_${set}})
            install(TARGETS ${name} DESTINATION minidp/native)
        endforeach()
    endforeach()
endforeach()

add_library(graph MODULE graph/edges.cpp)
install(TARGETS graph DESTINATION minidp/native)

# minidp/native/library.py computes the same digest.
file(GLOB sources CONFIGURE_DEPENDS */*.h */*.cpp CMakeLists.txt)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})
foreach(source ${sources})
    file(SHA256 ${source} digest)
    list(APPEND digests ${digest})
endforeach()
list(SORT digests)
string(SHA256 digest "${digests}")
add_library(build MODULE core/build.cpp)
target_compile_definitions(build PRIVATE MINIDP_SOURCE_DIGEST="${digest}")
install(TARGETS build DESTINATION minidp/native)
