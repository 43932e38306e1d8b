bench_kernels = custom_target(
  input: '../../kernels/bench_kernels.cu',
  output: 'bench_kernels.ptx',
  depfile: 'bench_kernels.d',
  command: ptx_command,
  build_by_default: true,
)

bench_program = executable(
  'gpumem_bench',
  'allocation.cpp',
  'copies.cpp',
  'gathers.cpp',
  'gpu.cpp',
  'harness.cpp',
  'launches.cpp',
  'main.cpp',
  'pattern.cpp',
  'peer.cpp',
  'pipelines.cpp',
  'replays.cpp',
  'traffic.cpp',
  cpp_args: '-DGPUMEM_BENCH_TRACES="@0@"'.format(meson.project_source_root() / 'tests/data'),
  dependencies: [gpumem_dep, trace_dep, cuda_headers],
  override_options: ['unity=on', 'unity_size=16', 'optimization=2'],
)

alias_target('bench', bench_program, bench_kernels)
