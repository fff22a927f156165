# libheadrace for C programs, with its headers, a CMake package and a pkg-config file; and headraced.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

add_library(headrace_shared SHARED $<TARGET_OBJECTS:headrace>)
add_dependencies(headrace_shared headrace)
target_link_libraries(headrace_shared PRIVATE $<TARGET_PROPERTY:headrace,LINK_LIBRARIES>)
# A tensor's deleter, or a thread that was slow to stop, may run after a program has closed it.
target_link_options(headrace_shared PRIVATE LINKER:-z,nodelete)
set_target_properties(headrace_shared PROPERTIES OUTPUT_NAME headrace EXPORT_NAME headrace
                      VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR} LINKER_LANGUAGE C)

install(TARGETS headraced)
install(FILES examples/headraced@.service DESTINATION lib/systemd/system)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/headrace)
install(TARGETS headrace_shared EXPORT headrace INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY include/headrace DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT headrace NAMESPACE headrace:: FILE headraceConfig.cmake DESTINATION ${package_folder})
write_basic_package_version_file(headraceConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/headraceConfigVersion.cmake DESTINATION ${package_folder})

# Relative to the file itself, since `cmake --install --prefix` comes after this has run.
file(RELATIVE_PATH headers_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
     ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/headrace.pc.in headrace.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/headrace.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
