cmake_minimum_required(VERSION 3.16)
project(quickstart C)

find_package(gpumem 1.0 REQUIRED)
add_executable(quickstart quickstart.c)
target_link_libraries(quickstart PRIVATE gpumem::gpumem)
