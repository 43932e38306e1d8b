test(
  'trace reader',
  executable('trace_reader_test', 'trace_reader_test.cpp', dependencies: [catch_main_dep, trace_dep]),
  suite: 'cli',
)

# The tool again, over an allocator that is wrong on purpose, to show that --verify can fail.
overlapping_tool = executable(
  'gpumem_overlapping',
  'overlapping_allocator.cpp',
  objects: gpumem_tool.extract_all_objects(recursive: false),
  dependencies: [gpumem_dep, report_dep],
  link_args: '-Wl,--wrap=gpumem_buffer_alloc',
)

tool_environment = {
  'GPUMEM_TOOL': gpumem_tool.full_path(),
  'GPUMEM_OVERLAPPING_TOOL': overlapping_tool.full_path(),
  'GPUMEM_VERSION': meson.project_version(),
  'GPUMEM_IS_SANITIZED': get_option('b_sanitize') == 'none' ? '' : '1',
}
tool_test_needs = [gpumem_tool, overlapping_tool, gpumem_sim, dlpack_library]

if get_option('examples')
  training_loop = executable('training_loop', 'training_loop.c', dependencies: gpumem_dep)
  tool_environment += {
    'GPUMEM_TRAINING_LOOP': training_loop.full_path(),
    'GPUMEM_DEMO_MODULE': demo_sim_module.full_path(),
  }
  tool_test_needs += [training_loop, demo_sim_module]
endif

tool_topics = [
  'command_line',
  'recorded_format',
  'replay',
  'report',
  'report_formats',
  'rescue_helper',
  'restarts',
  'run',
  'settings',
  'trace_format',
  'trace_limits',
]
if get_option('b_sanitize') == 'none' # Its traces have millions of lines.
  tool_topics += 'trace_counts'
endif
foreach name : tool_topics
  test(
    'tool ' + name.replace('_', ' '),
    python,
    args: ['-B', files(f'test_@name@.py')],
    env: tool_environment + {'GPUMEM_DRIVER': 'sim'},
    depends: tool_test_needs,
    suite: 'cli',
    timeout: 120,
  )
endforeach

test(
  'tool replay on a GPU',
  python,
  args: ['-B', files('test_replay.py')],
  env: tool_environment,
  depends: tool_test_needs,
  suite: 'gpu',
  is_parallel: false,
  timeout: 300,
)
