# Checks of the project as a whole: its layers, its ABI, and what an install gives.
project_environment = {
  'CC': ' '.join(meson.get_compiler('c').cmd_array()),
  'CXX': ' '.join(cpp.cmd_array()),
  'GPUMEM_BUILD': meson.project_build_root(),
  'GPUMEM_LIBRARY': gpumem_lib.full_path(),
  'GPUMEM_SIMULATOR': gpumem_sim.full_path(),
  'GPUMEM_MESON': find_program('meson').full_path(),
  'GPUMEM_NVCC': nvcc.full_path(),
  'GPUMEM_PREFIX': get_option('prefix'),
  'GPUMEM_BINDIR': get_option('bindir'),
  'GPUMEM_LIBDIR': get_option('libdir'),
  'GPUMEM_VERSION': meson.project_version(),
}

foreach name : [
  'layers',
  'headers',
  'heap_header',
  'cpp_header',
  'portable_ptx',
  'exports',
  'install',
  'scenario_table',
  'subproject',
]
  test(
    name.replace('_', ' '),
    python,
    args: ['-B', files(f'test_@name@.py')],
    env: project_environment,
    depends: [gpumem_lib, gpumem_sim, gpumem_tool, dlpack_library],
    suite: 'project',
    timeout: 600,
  )
endforeach

if get_option('examples')
  foreach name : ['docs', 'docs_commands', 'docs_samples']
    test(
      name.replace('_', ' '),
      env_program,
      args: [no_user_settings, python.full_path(), '-B', files(f'test_@name@.py')],
      env: project_environment + {'GPUMEM_TEST_PYTHON': get_option('test_python')},
      depends: [
        [gpumem_lib, gpumem_sim, gpumem_tool, dlpack_library, driver_tests, training_loop],
        [demo_sim_module, example_modules['frame']['sim'], quickstart, sample_trace, topic_programs],
      ],
      suite: 'project',
      timeout: 300,
    )
  endforeach
endif

foreach name : ['rust_sys', 'rust_dependent']
  test(
    name.replace('_', ' '),
    env_program,
    args: [no_user_settings, with_rust, python.full_path(), '-B', files(f'test_@name@.py')],
    env: project_environment,
    depends: [gpumem_lib, gpumem_sim, gpumem_tool, dlpack_library],
    suite: 'project',
    # One of them builds the library again, and so starts early.
    priority: 1,
    timeout: 600,
  )
endforeach

test(
  'install (gpu)',
  env_program,
  args: [no_user_settings, api_settings['gpu'], python.full_path(), '-B', files('test_install_gpu.py')],
  env: project_environment,
  depends: [gpumem_lib, gpumem_sim, gpumem_tool, dlpack_library],
  suite: 'gpu',
  is_parallel: false,
  timeout: 600,
)

# Meson's own Python may be in a private environment, which has no CuPy.
cupy_test = files('test_cupy_heap.py')
test(
  'heap from CuPy (gpu)',
  env_program,
  args: [no_user_settings, api_settings['gpu'], 'python3', '-B', cupy_test],
  env: python_environment,
  depends: python_needs,
  suite: 'gpu',
  is_parallel: false,
  timeout: 120,
)
