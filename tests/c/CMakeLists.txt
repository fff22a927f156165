find_library(CMOCKA_LIBRARY cmocka)
if(NOT CMOCKA_LIBRARY)
  headrace_missing("cmocka for its C tests" libcmocka-dev libcmocka-devel)
endif()

file(GLOB tests CONFIGURE_DEPENDS test_*.c)
foreach(source ${tests})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE headrace ${CMOCKA_LIBRARY})
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77)
endforeach()
add_library(cudart_stand_in SHARED ../gpu/cudart.c)
target_include_directories(cudart_stand_in PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
target_link_libraries(test_ring PRIVATE cudart_stand_in)
target_compile_definitions(test_ring PRIVATE STAND_IN="$<TARGET_FILE:cudart_stand_in>")
# Built here too, so that the linter knows how.
file(GLOB fuzz_targets CONFIGURE_DEPENDS ../fuzz/fuzz_*.c ../gpu/nvml.c ../../examples/*.c)
add_library(fuzz_targets OBJECT ${fuzz_targets})
target_link_libraries(fuzz_targets PRIVATE headrace)
foreach(function malloc calloc realloc mmap ftruncate fallocate memfd_create eventfd epoll_create1
                 epoll_ctl pthread_create pthread_cond_init pthread_mutex_init)
  target_link_options(test_shortage PRIVATE LINKER:--wrap=${function})
endforeach()
target_link_options(test_jpeg_trial PRIVATE LINKER:--wrap=jpeg_skip_scanlines
                    LINKER:--wrap=hr_huffman_take_over)
target_sources(test_sched PRIVATE world.c)
set_tests_properties(test_sched PROPERTIES COST 100) # the longest starts first
