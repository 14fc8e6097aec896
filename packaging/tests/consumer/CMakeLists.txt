# A user's project. POOL_URL or POOL_CHECKOUT builds libpool from source; otherwise it is found.
cmake_minimum_required(VERSION 3.21)
project(consumer C CXX)

if(POOL_URL)
  include(FetchContent)
  FetchContent_Declare(pool GIT_REPOSITORY "${POOL_URL}" GIT_TAG main)
  FetchContent_MakeAvailable(pool)
elseif(POOL_CHECKOUT)
  add_subdirectory("${POOL_CHECKOUT}" pool)
else()
  # Twice, as when two dependencies both look for it.
  find_package(pool ${POOL_WANTED} REQUIRED)
  find_package(pool REQUIRED)
endif()

set(CMAKE_CXX_STANDARD 17)
add_compile_options(-Wall -Wextra -Werror)
foreach(language c cpp)
  add_executable(${language}-shared consumer.${language})
  target_link_libraries(${language}-shared PRIVATE pool::pool)
  add_executable(${language}-static consumer.${language})
  target_link_libraries(${language}-static PRIVATE pool::static)
endforeach()

install(TARGETS c-shared)
install(IMPORTED_RUNTIME_ARTIFACTS pool::pool DESTINATION lib)
