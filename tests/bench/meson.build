bench_kernels = []
foreach name : ['bench_kernels', 'heap_bench_kernels']
  bench_kernels += custom_target(
    input: f'@name@.cu',
    output: f'@name@.ptx',
    depfile: f'@name@.d',
    command: ptx_command,
    build_by_default: true,
  )
endforeach

bench_program = executable(
  'gpumem_bench',
  'allocation.cpp',
  'copies.cpp',
  'gathers.cpp',
  'gpu.cpp',
  'harness.cpp',
  'heaps.cpp',
  'launches.cpp',
  'main.cpp',
  'pattern.cpp',
  'peer.cpp',
  'pipelines.cpp',
  'pool_policy.cpp',
  'recover.cpp',
  'regions.cpp',
  'replays.cpp',
  'rescue.cpp',
  'share.cpp',
  'traffic.cpp',
  cpp_args: '-DGPUMEM_BENCH_TRACES="@0@"'.format(meson.project_source_root() / 'tests/data'),
  dependencies: [gpumem_dep, trace_dep, cuda_headers],
  override_options: ['unity=on', 'unity_size=16', 'optimization=2'],
)

alias_target('bench', bench_program, bench_kernels, gpumem_tool, dlpack_library)
