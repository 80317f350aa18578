# The config for find_package(pyinterp), in the build tree and in the wheel.
include(CMakePackageConfigHelpers)

set_target_properties(pyinterp_core PROPERTIES EXPORT_NAME core)
set_target_properties(pyinterp_deploy PROPERTIES EXPORT_NAME deploy)
# Private, but the linker must be told where it is.
set_target_properties(pyinterp_runtime PROPERTIES EXPORT_NAME _runtime)

set(config_dir pyinterp/lib/cmake/pyinterp)
set(config ${CMAKE_BINARY_DIR}/${config_dir}/pyinterp-config)
set(python_version ${Python_VERSION_MAJOR}.${Python_VERSION_MINOR})
configure_file(${CMAKE_CURRENT_LIST_DIR}/pyinterp-config.cmake.in ${config}.cmake @ONLY)
write_basic_package_version_file(${config}-version.cmake COMPATIBILITY SameMinorVersion)
export(EXPORT pyinterp NAMESPACE pyinterp::
       FILE ${CMAKE_BINARY_DIR}/${config_dir}/pyinterp-targets.cmake)

install(FILES ${config}.cmake ${config}-version.cmake DESTINATION ${config_dir})
install(EXPORT pyinterp NAMESPACE pyinterp:: FILE pyinterp-targets.cmake DESTINATION ${config_dir})
