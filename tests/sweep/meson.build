# The failure sweep: see docs/testing.md.

# Nearly all of a run's time goes to the system and the libraries, so optimising gains nothing.
sweep_settings = {
  'cpp_args': '-DGPUMEM_BUILD_FOLDER="@0@"'.format(meson.project_build_root()),
  'include_directories': [test_include, source_include],
  'override_options': ['optimization=0', 'unity=on', 'unity_size=20'],
}

sweep_driver = shared_library(
  'sweep_driver',
  'driver.cpp',
  'plan.cpp',
  dependencies: [gpumem_sim_dep, cuda_headers, system_libraries],
  kwargs: sweep_settings,
)

swept_examples = []
foreach name, file : {
  'cpp_graph': 'cpp_graph.cpp',
  'demo': 'demo.c',
  'faults': 'faults.c',
  'heap': 'heap.c',
  'ordering': 'ordering.c',
  'pools': 'pools.c',
  'quickstart': 'quickstart.c',
  'quickstart_cpp': 'quickstart.cpp',
  'server': 'server.c',
  'transfers': 'transfers.c',
}
  takes_nothing = name in ['pools', 'quickstart', 'quickstart_cpp']
  renaming = [
    f'-DGPUMEM_MAIN_SYMBOL="@name@_main"',
    '-DGPUMEM_MAIN_PARAMETERS=' + (takes_nothing ? 'void' : 'int, char **'),
    '-include',
    meson.current_source_dir() / 'renamed_main.h',
  ]
  swept_examples += static_library(
    f'swept_@name@',
    '../../docs/examples' / file,
    c_args: renaming + ['-Dexit=end_example'],
    cpp_args: renaming,
    dependencies: gpumem_cpp_dep,
    override_options: ['optimization=' + (file.endswith('.cpp') ? '0' : '2')],
  )
endforeach

sweep = executable(
  'sweep',
  custom_target(
    input: ['list_functions.py', '../../include/gpumem.h'],
    output: 'functions.inc',
    command: [python, '@INPUT@', '@OUTPUT@'],
  ),
  'basics.cpp',
  'examples.cpp',
  'flaws.cpp',
  'founding.cpp',
  'host_memory.cpp',
  'keeping.cpp',
  'main.cpp',
  'memory.cpp',
  'neighbours.cpp',
  'ordering.cpp',
  'process.cpp',
  'regions.cpp',
  'rescues.cpp',
  'run.cpp',
  'settling.cpp',
  'shares.cpp',
  'steps.cpp',
  'watcher.cpp',
  'work.cpp',
  dependencies: [gpumem_dep, gpumem_sim_dep, cuda_headers, system_libraries],
  link_with: [sweep_driver, swept_examples],
  kwargs: sweep_settings,
)

# Each has a name, the stride, and the program's arguments. A clean run of each subject comes first.
sweep_runs = [['flaws', 1, ['flaws']]]
if get_option('b_sanitize') == 'none'
  required = 'driver,shortage,fault,host'
  sweep_runs += [
    ['coverage', 1, ['coverage']],
    ['exhaustion', 13, ['all', 'exhaustion']],
    ['outage', 7, ['all', 'outage']],
    ['settling', 1, ['settling', required + ',outage']],
    ['demo.c', 29, ['demo.c', required]],
    ['manual', 7, ['manual', required]],
  ]
  foreach group : [
    'basics',
    'copies',
    'examples',
    'faults',
    'heaps',
    'keeping',
    'launches',
    'modes',
    'neighbours',
    'ordering',
    'pools',
    'process',
    'regions',
    'rescues',
    'shares',
  ]
    sweep_runs += [[group, 1, [group, required]]]
  endforeach
else
  sweep_runs += [['all', 293, ['all']]]
endif

foreach run : sweep_runs
  test(
    'sweep @0@ (sim)'.format(run[0]),
    sweep,
    args: run[2],
    # Each child would otherwise look its symbols up again, and pause at its exit.
    env: {
      'GPUMEM_SWEEP_USUAL_STRIDE': run[1].to_string(),
      'LD_BIND_NOW': '1',
      'TSAN_OPTIONS': 'halt_on_error=1:atexit_sleep_ms=0',
    },
    depends: [api_test_files, gpumem_tool, demo_sim_module, example_modules['heap']['sim']],
    suite: 'sim',
    timeout: 900,
  )
endforeach
