# The driver's behaviour, with no gpumem in between. The facts run on the simulator and on a GPU:
# where the two differ, the simulator is wrong.

# The program finds these beside itself.
driver_test_files = [
  shared_module(
    'driver_kernels.sim',
    'driver_kernels_sim.cpp',
    name_prefix: '',
    dependencies: sim_module_dep,
  ),
  custom_target(
    input: 'driver_kernels.cu',
    output: 'driver_kernels.ptx',
    depfile: 'driver_kernels.ptx.d',
    command: ptx_command,
    build_by_default: true,
  ),
]

driver_tests = executable(
  'driver_tests',
  'blame.cpp',
  'capture.cpp',
  'context_events.cpp',
  'contexts.cpp',
  'controls.cpp',
  'copies.cpp',
  'graphs.cpp',
  'harness.cpp',
  'hints.cpp',
  'kernels.cpp',
  'memory.cpp',
  'peers.cpp',
  'scheduling.cpp',
  'sharing.cpp',
  'streams.cpp',
  'strictness.cpp',
  include_directories: source_include,
  dependencies: test_support_dep,
  # Catch2 is then read once.
  override_options: ['unity=on', 'unity_size=16'],
)

driver_runs = [
  ['facts', 'sim'],
  ['facts', 'sim, random order'],
  ['facts', 'gpu'],
  ['simulator', 'sim'],
]
foreach run : driver_runs
  test(
    'driver @0@ (@1@)'.format(run[0], run[1]),
    env_program,
    args: [api_settings[run[1]], driver_tests, '[@0@]'.format(run[0])],
    depends: [driver_test_files, api_test_files, gpumem_sim],
    suite: run[1] == 'gpu' ? 'gpu' : 'sim',
    is_parallel: run[1] != 'gpu',
    timeout: run[1] == 'gpu' ? 60 : 300,
  )
endforeach

foreach word, statement : {'__shared__': '__shared__ int word;', '__syncthreads': '__syncthreads();'}
  test(
    f'a kernel with @word@ does not compile for the simulator',
    find_program('sh'),
    args: [
      '-c',
      f'echo "void kernel() { @statement@ }" | "$@" 2>&1 | grep "error: .*simulator.*(@word@)"',
      'sh',
      cpp.cmd_array(),
      ['-std=c++17', '-fsyntax-only', '-include', files('../../kernels/gpumem_sim_kernel.h')],
      ['-x', 'c++', '-'],
    ],
    suite: 'sim',
  )
endforeach
