page_parts = []
foreach name : ['page.css', 'chart.js']
  page_parts += custom_target(
    input: 'report' / name,
    output: name + '.inc',
    command: [python, files('../../kernels/as_literal.py'), '@INPUT@', '@OUTPUT@'],
  )
endforeach

# Apart from the tool, so that the fuzz targets can link it.
report_dep = declare_dependency(
  dependencies: trace_dep,
  link_with: static_library(
    'report',
    'escape.cpp',
    'format.cpp',
    'report/history.cpp',
    'report/json.cpp',
    'report/page.cpp',
    'report/summary.cpp',
    'report/tally.cpp',
    'report/text.cpp',
    page_parts,
    dependencies: trace_dep,
    override_options: ['unity=on', 'unity_size=24'],
  ),
)

# Where `gpumem run` finds the Python package, from the tool's folder.
installed_package = run_command(
  relative_path,
  get_option('prefix') / package_folder,
  get_option('prefix') / tool_folder,
  check: true,
).stdout()
package_in_checkout = run_command(
  relative_path,
  meson.project_source_root() / 'bindings/python/gpumem',
  meson.current_build_dir(),
  check: true,
).stdout()

gpumem_tool = executable(
  'gpumem',
  'arguments.cpp',
  'info.cpp',
  'keeper.cpp',
  'main.cpp',
  'output_file.cpp',
  'replay.cpp',
  'replayer.cpp',
  'report.cpp',
  'rescue_helper.cpp',
  'run.cpp',
  'save.cpp',
  'supervisor.cpp',
  'tensor_layout.cpp',
  cpp_args: [
    f'-DGPUMEM_INSTALLED_PACKAGE="@installed_package@"',
    f'-DGPUMEM_PACKAGE_IN_CHECKOUT="@package_in_checkout@"',
  ],
  dependencies: [gpumem_dep, report_dep],
  override_options: ['unity=on', 'unity_size=24'],
  install: true,
  install_dir: tool_folder,
  install_rpath: tool_run_path,
)
