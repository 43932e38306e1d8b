# ./dev fuzz builds with clang and this flag. Any other build gets driver.cpp in libFuzzer's place.
has_libfuzzer = '-fsanitize=fuzzer-no-link' in get_option('cpp_args')

fuzz_targets = executable(
  'fuzz_targets',
  'answer.cpp',
  'image.cpp',
  'keeper.cpp',
  'message.cpp',
  'recording.cpp',
  'request.cpp',
  'size.cpp',
  'target.cpp',
  'trace.cpp',
  has_libfuzzer ? [] : 'driver.cpp',
  cpp_args: ['-DGPUMEM_SIMULATOR="@0@"'.format(gpumem_sim.full_path()), has_libfuzzer ? [] : '-O0'],
  dependencies: [gpumem_core_dep, report_dep],
  include_directories: test_include,
  link_args: has_libfuzzer ? '-fsanitize=fuzzer' : [],
  override_options: ['unity=on', 'unity_size=16'],
)

# The rounds of mutation for each target. None of them gives TSan a race to look for.
fuzz_rounds = {
  'answer': 2000,
  'image': 20000,
  'keeper': 3000,
  'message': 3000,
  'recording': 20,
  'request': 400,
  'size': 5000,
  'trace': 1500,
}
fuzz_divisor = {'none': 1, 'thread': 20}.get(get_option('b_sanitize'), 4)

foreach name, rounds : fuzz_rounds
  test(
    f'fuzz @name@',
    fuzz_targets,
    args: [(rounds / fuzz_divisor).to_string(), meson.current_source_dir() / 'corpus' / name],
    env: {'GPUMEM_FUZZ_TARGET': name},
    depends: gpumem_sim,
    suite: 'fuzz',
    timeout: 120,
  )
endforeach

compiled_modules = []
foreach file : api_test_files
  if file.full_path().split('.')[-1] in ['cubin', 'fatbin', 'ptx', 'so']
    compiled_modules += file
  endif
endforeach
test(
  'compiled modules pass the image checks',
  fuzz_targets,
  args: ['0', compiled_modules],
  env: {'GPUMEM_FUZZ_TARGET': 'image'},
  suite: 'fuzz',
)
