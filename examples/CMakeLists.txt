# cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH="HEADRACE_PREFIX;LIBTORCH_FOLDER"
cmake_minimum_required(VERSION 3.20)
project(headrace_examples LANGUAGES C)

find_package(headrace REQUIRED)

add_executable(own_samples own_samples.c)
target_link_libraries(own_samples PRIVATE headrace::headrace)

add_executable(daemon_job daemon_job.c)
target_link_libraries(daemon_job PRIVATE headrace::headrace)

find_library(TORCH_CPU torch_cpu REQUIRED)
add_executable(images_to_torch images_to_torch.c)
target_link_libraries(images_to_torch PRIVATE headrace::headrace ${TORCH_CPU})
