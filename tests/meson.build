test_include = include_directories('.')

# Tests that need a GPU are in the suite 'gpu', and run only when it is asked for.
add_test_setup('default', exclude_suites: 'gpu', is_default: true)

if get_option('tests')
  catch = dependency('catch2', 'Catch2', include_type: 'system')
  if catch.version().version_compare('>=3')
    catch_major = 3
    catch_main = dependency(
      'catch2-with-main',
      'Catch2',
      modules: 'Catch2::Catch2WithMain',
      include_type: 'system',
    )
  else
    catch_major = 2
    catch_main = declare_dependency(
      dependencies: catch,
      link_with: static_library(
        'catch_main',
        'support/catch_main.cpp',
        dependencies: catch,
        include_directories: test_include,
        # The slowest file of the build, and none of it is ours to check.
        override_options: ['optimization=0', 'debug=false', 'b_sanitize=none'],
      ),
    )
  endif

  # Catch2's macros take several times as long to optimise as the tests take to run.
  catch_main_dep = declare_dependency(
    compile_args: [f'-DGPUMEM_CATCH_MAJOR=@catch_major@', '-O0'],
    dependencies: catch_main,
    include_directories: test_include,
  )

  subdir('unit')
  subdir('api')
  subdir('model')
  subdir('driver')
  subdir('cli')
  subdir('fuzz')
  subdir('cpp')
  subdir('python')
  subdir('rust')
  if get_option('examples')
    subdir('sweep')
  endif
  # These check the library as it ships, and a sanitized one links and exports more.
  if get_option('b_sanitize') == 'none'
    subdir('project')
    subdir('compatibility')
  endif
endif

if get_option('benchmarks')
  subdir('bench')
endif
