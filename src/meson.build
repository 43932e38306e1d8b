source_include = include_directories('.')

subdir('record')
subdir('sim')
subdir('cli')

# The simulator is built here so that it lies beside libgpumem, which looks for it there.
gpumem_sim = shared_library(
  'gpumem_sim',
  sim_sources,
  include_directories: [public_include, source_include],
  dependencies: [cuda_headers, system_libraries],
  link_args: sim_link_args,
  link_depends: sim_link_depends,
  install: true,
)
gpumem_sim_dep = declare_dependency(link_with: gpumem_sim, include_directories: public_include)
gpumem_dep = declare_dependency(include_directories: public_include)
