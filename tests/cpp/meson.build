# The C++ binding's tests. One program serves the simulator and a GPU.
cpp_tests = executable(
  'cpp_tests',
  'binding.cpp',
  'interop.cpp',
  dependencies: [gpumem_cpp_dep, test_support_dep],
)

cpp_graph = executable(
  'cpp_graph',
  '../../docs/examples/cpp_graph.cpp',
  dependencies: gpumem_cpp_dep,
  override_options: ['cpp_std=c++17', 'optimization=0'],
)

foreach suite, format : {'sim': 'sim.so', 'gpu': 'ptx'}
  test(
    f'cpp (@suite@)',
    env_program,
    args: [no_user_settings, api_settings[suite], suite == 'gpu' ? heap_gpu_prefix : [], cpp_tests],
    depends: [api_test_files, gpumem_sim, gpumem_tool, heap_gpu_files],
    suite: suite,
    is_parallel: suite == 'sim',
    timeout: 120,
  )
  kernels = meson.project_build_root() / f'tests/api/test_kernels.@format@'
  test(
    f'example cpp graph (@suite@)',
    env_program,
    args: [no_user_settings, api_settings[suite], cpp_graph, kernels],
    depends: [api_test_files, gpumem_sim],
    suite: suite,
    is_parallel: suite == 'sim',
    timeout: 120,
  )
endforeach

thrust_command = [
  files('run_thrust_example.sh'),
  nvcc.full_path(),
  meson.project_source_root(),
  gpumem_lib,
  meson.current_build_dir() / 'thrust_sort',
]
if get_option('b_sanitize') != 'none'
  thrust_command = ['-c', 'echo "skipped: nvcc cannot link a sanitized library"; exit 77']
endif
test(
  'example thrust (gpu)',
  env_program,
  args: [no_user_settings, api_settings['gpu'], 'sh', thrust_command],
  suite: 'gpu',
  is_parallel: false,
  timeout: 300,
)
