# Each folder is a release as it was recorded, and runs against this build: docs/compatibility.md.
recorded_releases = ['1.0']

compatibility_environment = {
  'CC': ' '.join(meson.get_compiler('c').cmd_array()),
  'GPUMEM_BUILD_DIR': meson.project_build_root(),
  'GPUMEM_RELEASES': ' '.join(recorded_releases),
}

foreach name : ['abi', 'frozen']
  test(
    f'compatibility @name@',
    python,
    args: ['-B', files(f'test_@name@.py')],
    env: compatibility_environment,
    depends: [gpumem_lib, gpumem_sim],
    suite: 'compatibility',
    timeout: 120,
  )
endforeach

foreach release : recorded_releases
  old_include = include_directories(release / 'include')
  modules = {
    'gpu': files(release / 'kernels.ptx'),
    'sim': shared_module(
      f'kernels_@release@.sim',
      release / 'kernels_sim.cpp',
      name_prefix: '',
      include_directories: old_include,
      override_options: ['optimization=1'],
    ),
  }

  # The old headers stand for a program that is already built, and the new ones for a rebuild.
  runs = {'tool (sim)': [python.full_path(), '-B', files(release / 'tool_client.py'), gpumem_tool]}
  foreach headers, include : {'old': old_include, 'new': public_include}
    foreach name : ['tour', 'heap', 'fault', 'controls']
      client = executable(
        f'@name@_@release@_@headers@',
        release / f'@name@.c',
        include_directories: include,
        link_with: name == 'controls' ? [gpumem_lib, gpumem_sim] : gpumem_lib,
        dependencies: system_libraries,
        override_options: ['optimization=0'],
      )
      foreach driver : headers == 'old' and name != 'controls' ? ['sim', 'gpu'] : ['sim']
        runs += {f'C @name@, @headers@ headers (@driver@)': [client, modules[driver]]}
      endforeach
    endforeach
  endforeach

  foreach name, command : runs
    on_gpu = name.endswith('(gpu)')
    test(
      f'release @release@ @name@',
      env_program,
      args: [no_user_settings, api_settings[on_gpu ? 'gpu' : 'sim'], command],
      env: python_environment,
      depends: [gpumem_lib, gpumem_sim, gpumem_tool, dlpack_library],
      suite: on_gpu ? 'gpu' : 'compatibility',
      is_parallel: not on_gpu,
      timeout: 120,
    )
  endforeach
endforeach
