test_include = include_directories('.')

catch = dependency('catch2', include_type: 'system')
if catch.version().version_compare('>=3')
  catch_main_dep = declare_dependency(
    compile_args: '-DGPUMEM_CATCH_MAJOR=3',
    dependencies: dependency('catch2-with-main', include_type: 'system'),
    include_directories: test_include,
  )
else
  catch_main_dep = declare_dependency(
    compile_args: '-DGPUMEM_CATCH_MAJOR=2',
    dependencies: catch,
    include_directories: test_include,
    link_with: static_library(
      'catch_main',
      'support/catch_main.cpp',
      dependencies: catch,
      include_directories: test_include,
      override_options: ['optimization=0', 'debug=false'],
    ),
  )
endif

subdir('unit')
subdir('api')
subdir('driver')
subdir('cli')
subdir('bench')
