# The library and the tool both link this.
file_library = static_library(
  'files',
  '../base/descriptor.cpp',
  '../base/setting_text.cpp',
  '../base/whole_file.cpp',
  dependencies: system_libraries,
  gnu_symbol_visibility: 'inlineshidden',
  include_directories: source_include,
  override_options: ['unity=on'],
)

if get_option('gzip')
  cpp.has_header('zlib.h', required: true)
endif

# For the tool, the tests and the benchmarks, so that the sources are compiled once.
trace_dep = declare_dependency(
  dependencies: system_libraries,
  include_directories: source_include,
  link_with: static_library(
    'trace',
    'input.cpp',
    'input_gzip.cpp',
    'input_lines.cpp',
    'reader.cpp',
    'reader_fields.cpp',
    cpp_args: get_option('gzip') ? [] : ['-DGPUMEM_WITHOUT_GZIP'],
    include_directories: source_include,
    link_with: file_library,
    override_options: ['unity=on', 'unity_size=8'],
  ),
)
