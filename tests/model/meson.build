# The model test. It takes its kernels from the folder of the API's tests.

model_tests = executable(
  'model_tests',
  'actor.cpp',
  'buffers.cpp',
  'caller.cpp',
  'cases.cpp',
  'contexts.cpp',
  'heaps.cpp',
  'independence.cpp',
  'keeping.cpp',
  'launches.cpp',
  'memory.cpp',
  'misuse.cpp',
  'outside.cpp',
  'pointers.cpp',
  'program.cpp',
  'regions.cpp',
  'rescues.cpp',
  'shares.cpp',
  'streams.cpp',
  'transfers.cpp',
  dependencies: test_support_dep,
  override_options: shared_units,
)

million = ['GPUMEM_MODEL_SEEDS=1-20', 'GPUMEM_MODEL_OPERATIONS=50000']

# Each has a name, a run of the API's tests whose settings it takes, its own settings, and its tags.
model_runs = [
  ['model million', 'gpu', million, '[programs]'],
  ['model faults', 'gpu', [], '[faults]'],
  ['model', 'gpu, slabs', [], '[programs]'],
]
if get_option('b_sanitize') == 'none'
  model_runs += [
    ['model', 'sim', [], '[programs],[faults],[coverage],[independence]'],
    ['model', 'sim, random order', [], '[programs],[faults],[independence]'],
    # Guard pages turn a free that comes too early into a fault.
    ['model', 'sim, debug', [], '[programs]'],
  ]
else
  order = get_option('b_sanitize').contains('thread') ? 'sim, random order' : 'sim'
  model_runs += [['model', order, [], '[programs],[faults],[independence]']]
endif
model_runs += [['model', 'sim, slabs', [], '[programs]']]

foreach run : model_runs
  on_gpu = run[1].startswith('gpu')
  test(
    '@0@ (@1@)'.format(run[0], run[1]),
    env_program,
    args: [
      no_user_settings,
      api_settings[run[1]],
      run[2],
      on_gpu ? heap_gpu_prefix : [],
      model_tests,
      run[3],
    ],
    depends: [api_test_files, gpumem_sim, gpumem_tool, heap_gpu_files],
    suite: on_gpu ? 'gpu' : 'sim',
    is_parallel: not on_gpu,
    # The count of operations is in its output.
    verbose: run[0] == 'model million',
    timeout: on_gpu ? 150 : 300,
  )
endforeach
