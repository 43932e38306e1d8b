# The library's pure data structures, with no driver.
test(
  'unit',
  executable(
    'unit_tests',
    'base.cpp',
    'block_heap.cpp',
    'heap.cpp',
    'host.cpp',
    'input_limits.cpp',
    'lock_order.cpp',
    'page_map.cpp',
    'pending_work.cpp',
    'temporaries.cpp',
    'waiting_lines.cpp',
    dependencies: [gpumem_core_dep, catch_main_dep],
    include_directories: kernel_include,
    override_options: ['unity=on', 'unity_size=16'],
  ),
  suite: 'unit',
  timeout: 120,
)

test(
  'unit share (sim)',
  executable('share_unit_tests', 'share.cpp', dependencies: [gpumem_core_dep, catch_main_dep]),
  env: {'GPUMEM_DRIVER': gpumem_sim.full_path(), 'GPUMEM_POOL': 'pages'},
  depends: gpumem_sim,
  suite: 'unit',
  timeout: 120,
)
