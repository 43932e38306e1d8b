demo_ptx = custom_target(
  input: 'demo_kernels.cu',
  output: 'demo_kernels.ptx',
  depfile: 'demo_kernels.ptx.d',
  command: ptx_command,
  build_by_default: true,
)
demo_sim_module = shared_module(
  'demo_kernels.sim',
  'demo_kernels_sim.cpp',
  name_prefix: '',
  dependencies: sim_module_dep,
)

demo = executable('demo', 'demo.c', dependencies: gpumem_dep)
quickstart = executable('quickstart', 'quickstart.c', dependencies: gpumem_dep)
server = executable('server', 'server.c', dependencies: gpumem_dep)

check_example = files('../../tests/api/programs/check_example.sh')
foreach suite, module : {'sim': demo_sim_module, 'gpu': demo_ptx}
  foreach name, command : {
    'demo': [demo, module, sample_trace],
    'quickstart': [quickstart],
    'server': [server, module],
  }
    test(
      f'example @name@ (@suite@)',
      find_program('env'),
      args: [
        suite == 'sim' ? 'GPUMEM_DRIVER=sim' : '--unset=GPUMEM_DRIVER',
        'sh',
        check_example,
        command,
      ],
      depends: gpumem_sim,
      suite: suite,
      is_parallel: suite == 'sim',
      timeout: 120,
    )
  endforeach
endforeach
