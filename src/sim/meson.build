sim_sources = files(
  '../base/setting_text.cpp',
  'address_range.cpp',
  'allocation.cpp',
  'calling_thread.cpp',
  'capture.cpp',
  'context.cpp',
  'controls.cpp',
  'copy.cpp',
  'copy_batch.cpp',
  'copy_box.cpp',
  'device.cpp',
  'entry_points.cpp',
  'errors.cpp',
  'event.cpp',
  'fault_guard.cpp',
  'fill.cpp',
  'graph.cpp',
  'hints.cpp',
  'kernel_run.cpp',
  'launch.cpp',
  'module.cpp',
  'module_image.cpp',
  'pages.cpp',
  'peers.cpp',
  'pointer_queries.cpp',
  'regions.cpp',
  'scheduler.cpp',
  'settings.cpp',
  'stream.cpp',
  'virtual_memory.cpp',
  'workers.cpp',
  'write_value.cpp',
)

sim_library_kernels = static_library(
  'sim_library_kernels',
  'library_kernels.cpp',
  dependencies: sim_module_dep,
)

# nodelete: worker threads outlive a dlclose.
sim_link_args = [
  '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map',
  '-Wl,-z,nodelete',
]
sim_link_depends = files('exports.map')
