# How other builds find gpumem: as a Meson subproject, with pkg-config, and with CMake.

# Each gives all the headers, as an installed copy does.
meson.override_dependency('gpumem', declare_dependency(dependencies: [gpumem_cpp_dep, sim_module_dep]))
meson.override_dependency('gpumem-sim', gpumem_sim_dep)

if for_wheel
  subdir_done()
endif

# The run path lets a program start from any prefix with no further setting. -Xlinker is the one
# spelling that cc and nvcc share. pkgconf drops a repeated -Xlinker that follows a -L or a -l, and
# strands its argument, so a -U that has no effect stands in between.
foreach name, description : {
  'gpumem': 'The memory layer for GPU programs',
  'gpumem-sim': 'Controls for the gpumem simulator',
}
  library_name = name.underscorify()
  import('pkgconfig').generate(
    name: name,
    description: description,
    libraries: ['-L${libdir}', f'-U_@library_name@_pc -Xlinker -rpath=${libdir}', '-l' + library_name],
  )
endforeach

cmake_folder = library_folder / 'cmake/gpumem'
prefix = get_option('prefix')
cmake_values = {
  'VERSION': meson.project_version(),
  'MAJOR': meson.project_version().split('.')[0],
  'HEADERS': run_command(relative_path, prefix / header_folder, prefix / library_folder, check: true).stdout(),
}
foreach file : ['gpumem-config.cmake', 'gpumem-config-version.cmake']
  configure_file(
    input: file + '.in',
    output: file,
    configuration: cmake_values,
    format: 'cmake@',
    install_dir: cmake_folder,
    install_tag: 'devel',
  )
endforeach
