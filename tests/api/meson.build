# The public API's tests. One program serves the simulator and a GPU; GPUMEM_DRIVER chooses.

watched = executable('watched', 'programs/watched.cpp', dependencies: gpumem_dep)

# The program finds all of these beside itself.
api_test_files = [
  import('fs').copyfile('../../include/gpumem.h', 'gpumem.h.txt'),
  import('fs').copyfile('../data/message-1.bin'),
  import('fs').copyfile('../data/keeper-1.bin'),
  custom_target(
    input: sample_trace,
    output: 'gpt2-train.trace',
    command: ['cp', '@INPUT@', '@OUTPUT@'],
    build_by_default: true,
  ),
  shared_module(
    'test_kernels.sim',
    '../support/test_kernels_sim.cpp',
    name_prefix: '',
    dependencies: sim_module_dep,
    override_options: ['optimization=1'],
  ),
  shared_module('placeholder_driver', 'programs/placeholder_driver.c', name_prefix: ''),
  watched,
  executable('share_partner', 'programs/share_partner.cpp', dependencies: gpumem_dep),
  executable('lifetimes', 'programs/lifetimes.cpp', dependencies: [gpumem_dep, system_libraries]),
  executable(
    'load_and_close',
    'programs/load_and_close.c',
    include_directories: public_include,
    dependencies: system_libraries,
    # A sanitizer's runtime has to find the C++ one at the start, to intercept its exceptions.
    link_language: 'cpp',
    link_args: get_option('b_sanitize') == 'none' ? [] : ['-Wl,--no-as-needed'],
  ),
]
foreach format, command : {'ptx': ptx_command, 'cubin': cubin_command, 'fatbin': fatbin_command}
  api_test_files += custom_target(
    input: '../support/test_kernels.cu',
    output: f'test_kernels.@format@',
    depfile: f'test_kernels.@format@.d',
    command: command,
    build_by_default: true,
  )
endforeach

other_heap_version = ['-DGPUMEM_HEAP_VERSION=9999', '-DBASIC_KERNELS_ONLY']
foreach name, flags : {'heap_test_kernels': [], 'heap_other_version': other_heap_version}
  api_test_files += shared_module(
    f'@name@.sim',
    '../support/heap_test_kernels_sim.cpp',
    name_prefix: '',
    cpp_args: flags,
    dependencies: sim_module_dep,
    override_options: ['optimization=1'],
  )
endforeach

# The heap's kernels are slow to compile for a GPU, so a sanitizer's build goes without.
heap_gpu_files = []
heap_gpu_prefix = ['sh', '-c', 'echo "skipped: a sanitized build lacks the heap kernels"; exit 77']
if get_option('b_sanitize') == 'none'
  heap_gpu_prefix = []
  foreach file, command : {
    'heap_test_kernels.ptx': ptx_command,
    'heap_test_kernels.cubin': cubin_command,
    'heap_other_version.ptx': ptx_command + other_heap_version,
  }
    heap_gpu_files += custom_target(
      input: '../support/heap_test_kernels.cu',
      output: file,
      depfile: f'@file@.d',
      command: command,
      build_by_default: true,
    )
  endforeach
endif

# Parsing Catch2 and the standard library is most of what a file costs, so files share a unit. Names
# in their unnamed namespaces must therefore differ.
shared_units = ['unity=on', 'unity_size=16']

test_support_needs = [gpumem_dep, catch_main_dep, cuda_headers, system_libraries]
test_support_dep = declare_dependency(
  dependencies: test_support_needs,
  link_with: static_library(
    'test_support',
    '../support/assertions.cpp',
    '../support/folded_memory.cpp',
    '../support/handle_types.cpp',
    '../support/marks.cpp',
    '../support/objects.cpp',
    '../support/pools.cpp',
    '../support/process.cpp',
    '../support/random_user.cpp',
    '../support/raw_driver.cpp',
    '../support/simulator.cpp',
    '../support/threads.cpp',
    '../support/workspace.cpp',
    # Tests of the copy threads must know whether a container's quota leaves room for any.
    '../../src/base/processors.cpp',
    dependencies: test_support_needs,
    include_directories: source_include,
    override_options: shared_units,
  ),
)

# These depend on how the pool gets its memory.
memory_topics = [
  'buffers',
  'device_order',
  'independent_streams',
  'limits',
  'outside_memory',
  'pointer_frees',
  'pointer_notes',
  'pointer_options',
  'pointers',
  'pool',
  'pool_stress',
  'private_pools',
  'resize',
  'sharing',
  'shortages',
  'statistics',
]
api_topics = memory_topics + [
  'batch_kernel',
  'batched_copies',
  'bulk_copies',
  'busy_streams',
  'captures',
  'devices',
  'driver_refusals',
  'errors',
  'faults',
  'foreign',
  'graph_memory',
  'graphs',
  'handles',
  'heap_blocks',
  'heap_gather',
  'heap_host',
  'heap_reuse',
  'host_transfers',
  'launch_attributes',
  'managed',
  'modules',
  'outside_uses',
  'neighbours',
  'ordering',
  'pitched_copies',
  'process',
  'region_failures',
  'regions',
  'registered',
  'remapping',
  'rescue_bytes',
  'rescue_files',
  'rescue_helper',
  'rescue_in_turn',
  'rescue_requests',
  'rescue_states',
  'streams',
  'transfers',
  'blame',
  'debug_mode',
  'tracing',
  'copy_threads',
  'late_readers',
  'many_streams',
  'page_sizes',
  'steady_costs',
  'stream_successors',
  'address_limits',
  'interrupted_waits',
  'awaited_releases',
  'empty_buffers',
  'outages',
  'trace_failures',
  'devices_and_host',
  'settings',
  'warm_allocations',
  'share_buffers',
  'share_lifetimes',
  'share_messages',
  'share_tickets',
  'share_turns',
  'files',
  'keep_states',
]
api_sources = []
foreach topic : api_topics
  api_sources += f'@topic@.cpp'
endforeach
api_tests = executable(
  'api_tests',
  api_sources,
  dependencies: [test_support_dep, trace_dep],
  override_options: shared_units,
)

# Each topic has its own process, so that a crash or a stray fault cannot hide the other topics.
# Some tests read the whole device's free memory, so a GPU runs one at a time.
env_program = find_program('env')
no_user_settings = [
  '--unset=GPUMEM_COPY_THREADS',
  '--unset=GPUMEM_DEBUG',
  '--unset=GPUMEM_KEEPER',
  '--unset=GPUMEM_LIMIT',
  '--unset=GPUMEM_POOL',
  '--unset=GPUMEM_RESCUE_HEADROOM',
  '--unset=GPUMEM_SIM_SEED',
  '--unset=GPUMEM_TOOL',
  '--unset=GPUMEM_TRACE',
]
api_settings = {
  'sim': ['GPUMEM_DRIVER=sim'],
  'sim, random order': ['GPUMEM_DRIVER=sim', 'GPUMEM_SIM_SEED=20240229'],
  'sim, slabs': ['GPUMEM_DRIVER=sim', 'GPUMEM_POOL=slabs'],
  'sim, debug': ['GPUMEM_DRIVER=sim', 'GPUMEM_DEBUG=1'],
  'gpu': ['--unset=GPUMEM_DRIVER'],
  'gpu, slabs': ['--unset=GPUMEM_DRIVER', 'GPUMEM_POOL=slabs'],
}

# These hold in debug mode too. Most others count driver calls or bytes, or allocate too often.
debug_topics = [
  'bulk_copies',
  'captures',
  'errors',
  'files',
  'foreign',
  'graphs',
  'heap_gather',
  'heap_host',
  'modules',
  'neighbours',
  'ordering',
  'registered',
  'share_turns',
  'streams',
  'transfers',
]

# The plain build checks results in every mode. A sanitizer needs each path run only once: late work
# is the likeliest to touch freed memory, and work that starts at random the likeliest to race.
api_runs = {'gpu': api_topics, 'gpu, slabs': memory_topics}
if get_option('b_sanitize') == 'none'
  api_runs += {'sim': api_topics, 'sim, random order': api_topics, 'sim, slabs': api_topics}
  api_runs += {'sim, debug': debug_topics}
else
  order = get_option('b_sanitize').contains('thread') ? 'sim, random order' : 'sim'
  api_runs += {order: api_topics, 'sim, slabs': memory_topics + ['faults']}
endif

foreach run, topics : api_runs
  settings = api_settings[run]
  on_gpu = run.startswith('gpu')
  foreach topic : topics
    prefix = on_gpu and topic.startswith('heap_') ? heap_gpu_prefix : []
    if on_gpu and topic.startswith('devices')
      prefix = ['sh', '-c', 'echo "skipped: its cases need simulated devices"; exit 77']
    endif
    test(
      f'api @topic@ (@run@)',
      env_program,
      args: [no_user_settings, settings, prefix, api_tests, '--filenames-as-tags', f'[#@topic@]'],
      depends: [api_test_files, gpumem_sim, gpumem_tool, heap_gpu_files],
      suite: on_gpu ? 'gpu' : 'sim',
      is_parallel: not on_gpu,
      # The longest goes first, so that it does not end the run alone.
      priority: topic == 'host_transfers' ? 1 : 0,
      timeout: on_gpu ? 60 : 300,
    )
  endforeach
endforeach

test(
  'heap under compute-sanitizer (gpu)',
  env_program,
  args: [
    no_user_settings,
    api_settings['gpu'],
    heap_gpu_prefix,
    files('programs/under_compute_sanitizer.sh'),
    api_tests,
    '[sanitizable]',
  ],
  depends: [api_test_files, heap_gpu_files],
  suite: 'gpu',
  is_parallel: false,
  timeout: 120,
)

foreach expected, scenario : {'clean': 'use-everything', 'overrun': 'overrun-into-neighbour'}
  test(
    f'@expected@ buffers under compute-sanitizer (gpu)',
    env_program,
    args: [
      no_user_settings,
      api_settings['gpu'],
      files('programs/check_sanitizer_report.sh'),
      expected,
      watched,
      scenario,
      meson.current_build_dir() / 'test_kernels.ptx',
    ],
    depends: api_test_files,
    suite: 'gpu',
    is_parallel: false,
    timeout: 120,
  )
endforeach

# NVIDIA's runtime needs more of a driver than the simulator has, so neighbours.cpp plays it there.
runtime_folders = []
if cuda_arguments.length() != 0
  runtime_folders = [cuda_arguments[1] / '../lib', cuda_arguments[1] / '../lib64']
endif
cuda_runtime = cpp.find_library('cudart_static', dirs: runtime_folders, required: false)
beside_runtime = ['sh', '-c', 'echo "skipped: the toolkit has no libcudart_static"; exit 77']
if cuda_runtime.found()
  beside_runtime = executable(
    'beside_runtime',
    'programs/beside_runtime.cpp',
    dependencies: [gpumem_dep, cuda_headers, cuda_runtime, cpp.find_library('rt'), system_libraries],
  )
endif
foreach order : ['gpumem-first', 'runtime-first']
  test(
    f'beside the CUDA runtime, @order@ (gpu)',
    env_program,
    args: [no_user_settings, api_settings['gpu'], beside_runtime, order],
    suite: 'gpu',
    is_parallel: false,
  )
endforeach
