# The native kernels, one library for each family, instruction set and precision; and libminidp,
# which opens model files and calls them. None links against torch or Python.
cmake_minimum_required(VERSION 3.21)
project(minidp LANGUAGES NONE)

include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
    unset(CMAKE_CXX_COMPILER CACHE)  # so that the next build looks again
    message(WARNING "There is no C++ compiler, so minidp will use its slower PyTorch path.")
    return()
endif()
enable_language(CXX)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release)
endif()
# libminidp finds the kernels beside itself.
if(SKBUILD)
    set(libraries minidp/native)
    set(headers minidp/native/include)
else()
    set(libraries lib/minidp)
    set(headers include)
endif()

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
set(MINIDP_SETS ${instruction_sets} CACHE STRING "To build fewer, which is quicker")
set(flags_avx2 -mavx2 -mfma)
set(flags_avx512 -mavx512f -mavx512dq -mavx512vl -mfma)
set(type_float32 float)
set(type_float64 double)

# Each folder with a network.h is a family.
file(GLOB families CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} */network.h)
list(TRANSFORM families REPLACE /network.h "")
foreach(part ${families} muon)
    set(part_sources core/force_pass.cpp core/training_pass.cpp)
    if(part STREQUAL muon)
        set(part_sources muon/muon.cpp)
    endif()
    foreach(set ${MINIDP_SETS})
        foreach(precision float32 float64)
            set(name ${part}_${set}_${precision})
            add_library(${name} MODULE ${part_sources})
            target_compile_definitions(${name} PRIVATE MINIDP_NETWORK="${part}/network.h")
            target_compile_definitions(${name} PRIVATE MINIDP_REAL=${type_${precision}})
            target_compile_options(${name} PRIVATE ${flags_${set}})
            install(TARGETS ${name} DESTINATION ${libraries})
        endforeach()
    endforeach()
endforeach()

# pip provides it; elsewhere the system does.
find_path(json nlohmann/json.hpp PATH_SUFFIXES nlohmann_json/include NO_CACHE REQUIRED)
include_directories(SYSTEM ${json})
link_libraries(${CMAKE_DL_LIBS})
add_compile_options(-ffp-contract=off)  # so that every processor finds the same edges

add_library(python MODULE python/digest.cpp python/passes.cpp python/search.cpp)
install(TARGETS python DESTINATION ${libraries})

add_library(minidp SHARED library/minidp.cpp)
target_include_directories(minidp INTERFACE $<INSTALL_INTERFACE:${headers}>)
set_target_properties(minidp PROPERTIES INTERFACE_LINK_LIBRARIES "")
install(TARGETS minidp EXPORT minidpConfig DESTINATION ${libraries})
install(EXPORT minidpConfig NAMESPACE minidp:: DESTINATION ${libraries}/cmake)
install(FILES include/minidp.h DESTINATION ${headers})
install(DIRECTORY lammps DESTINATION ${libraries})

option(MINIDP_UBSAN "Check libminidp for undefined behaviour")
if(MINIDP_UBSAN)
    target_compile_options(minidp PRIVATE -fsanitize=undefined -fno-sanitize-recover=all)
    target_link_options(minidp PRIVATE -fsanitize=undefined)
endif()

# minidp/native/library.py computes the same digest.
file(GLOB sources CONFIGURE_DEPENDS */*.h */*.cpp CMakeLists.txt)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${sources})
foreach(source ${sources})
    file(SHA256 ${source} digest)
    list(APPEND digests ${digest})
endforeach()
list(SORT digests)
string(SHA256 digest "${digests}")
set_property(SOURCE python/digest.cpp PROPERTY COMPILE_DEFINITIONS MINIDP_SOURCE_DIGEST="${digest}")
