project(
  'gpumem',
  'c',
  'cpp',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.1',
  default_options: ['buildtype=release', 'c_std=c99', 'cpp_std=c++20', 'warning_level=2'],
)

cpp = meson.get_compiler('cpp')
nvcc = find_program('nvcc')
cuda_headers = declare_dependency(
  compile_args: ['-isystem', import('fs').parent(nvcc.full_path()) / '..' / 'include'],
)
system_libraries = [dependency('threads'), dependency('dl')]
public_include = include_directories('include')

subdir('src')
subdir('kernels')
subdir('docs/examples')
subdir('tests')
