source_include = include_directories('.')

subdir('trace')
subdir('sim')

core_sources = files(
  'base/address_space.cpp',
  'base/deadline.cpp',
  'base/diagnostics.cpp',
  'base/error.cpp',
  'base/error_store.cpp',
  'base/handle_table.cpp',
  'base/lock_order.cpp',
  'base/process.cpp',
  'base/processors.cpp',
  'base/settings.cpp',
  'base/spin_lock.cpp',
  'base/text.cpp',
  'base/thread.cpp',
  'base/wait_callback.cpp',
  'base/worker.cpp',
  'driver/context_guard.cpp',
  'driver/device_query.cpp',
  'driver/driver.cpp',
  'placement/block_heap.cpp',
  'placement/page_map.cpp',
  'placement/window_search.cpp',
  'trace/writer.cpp',
  'device/buffer_registry.cpp',
  'device/device.cpp',
  'device/driver_event.cpp',
  'device/fault_registry.cpp',
  'device/operation_log.cpp',
  'order/deferred_release.cpp',
  'order/device_order.cpp',
  'order/fault_attribution.cpp',
  'order/mark.cpp',
  'order/pending_work.cpp',
  'order/timeline.cpp',
  'order/timeline_set.cpp',
  'stream/callback.cpp',
  'stream/captures.cpp',
  'stream/device_work.cpp',
  'stream/event.cpp',
  'stream/stream.cpp',
  'stream/stream_capture.cpp',
  'stream/stream_identity.cpp',
  'stream/stream_set.cpp',
  'stream/untracked_stream.cpp',
  'pool/arena.cpp',
  'pool/arena_set.cpp',
  'pool/held_back_blocks.cpp',
  'pool/hole_exchange.cpp',
  'pool/live_totals.cpp',
  'pool/mapped_range.cpp',
  'pool/offer.cpp',
  'pool/page_store.cpp',
  'pool/pages.cpp',
  'pool/pool.cpp',
  'pool/quarantine.cpp',
  'pool/sanitizer_annotations.cpp',
  'pool/slabs.cpp',
  'pool/snapshot.cpp',
  'pool/supplier.cpp',
  'pool/virtual_memory.cpp',
  'memory/buffer.cpp',
  'memory/collectors.cpp',
  'memory/context_memory.cpp',
  'memory/detached.cpp',
  'memory/foreign.cpp',
  'memory/growable_mapping.cpp',
  'memory/labels.cpp',
  'memory/pointer_facts.cpp',
  'memory/registration.cpp',
  'launch/arguments.cpp',
  'launch/capture.cpp',
  'launch/graph.cpp',
  'launch/image.cpp',
  'launch/kernel.cpp',
  'launch/loaded_code.cpp',
  'launch/module.cpp',
  'launch/temporaries.cpp',
  'transfer/across_devices.cpp',
  'transfer/batch.cpp',
  'transfer/box.cpp',
  'transfer/copy.cpp',
  'transfer/copy_threads.cpp',
  'transfer/file_end.cpp',
  'transfer/file_transfer.cpp',
  'transfer/fill.cpp',
  'transfer/host_copy.cpp',
  'transfer/host_transfer.cpp',
  'transfer/managed.cpp',
  'transfer/part.cpp',
  'transfer/pitched.cpp',
  'transfer/staged_copy.cpp',
  'allocate/allocate.cpp',
  'allocate/guard.cpp',
  'allocate/resize.cpp',
  'pointer/ordered_free.cpp',
  'pointer/pointers.cpp',
  'pointer/private_part.cpp',
  'pointer/private_pool.cpp',
  'pointer/raw_streams.cpp',
  'heap/gather.cpp',
  'heap/heap.cpp',
  'heap/library_kernels.cpp',
  'share/descriptors.cpp',
  'share/leases.cpp',
  'share/link.cpp',
  'share/manifest.cpp',
  'share/offers.cpp',
  'share/pages.cpp',
  'share/parcel.cpp',
  'share/receive.cpp',
  'share/send.cpp',
  'share/socket.cpp',
  'share/turns.cpp',
  'keep/client.cpp',
  'keep/journal.cpp',
  'keep/keeper.cpp',
  'keep/keeping.cpp',
  'keep/protocol.cpp',
  'keep/state.cpp',
  'rescue/headroom.cpp',
  'rescue/helper.cpp',
  'rescue/page_transfer.cpp',
  'rescue/protocol.cpp',
  'rescue/rescue.cpp',
  'rescue/server.cpp',
  'rescue/target.cpp',
  'context/allocation.cpp',
  'context/context.cpp',
  'context/pointer_allocation.cpp',
  'context/skipped_frees.cpp',
  'context/stream_handle.cpp',
)

api_sources = files(
  'api/addresses.cpp',
  'api/buffers.cpp',
  'api/bulk_copies.cpp',
  'api/call.cpp',
  'api/contexts.cpp',
  'api/devices.cpp',
  'api/errors.cpp',
  'api/events.cpp',
  'api/files.cpp',
  'api/graphs.cpp',
  'api/heaps.cpp',
  'api/keeping.cpp',
  'api/launches.cpp',
  'api/pointers.cpp',
  'api/pools.cpp',
  'api/rescues.cpp',
  'api/shares.cpp',
  'api/streams.cpp',
  'api/structs.cpp',
  'api/transfers.cpp',
)

# Unity builds: the files are small and share their headers, and the hot paths cross them.
library_settings = {
  'cpp_args': [
    '-DGPUMEM_BUILD_VERSION="@0@"'.format(meson.project_version()),
    cpp.get_supported_arguments('-fno-plt', '-fno-tree-slp-vectorize'),
  ],
  'dependencies': [cuda_headers, system_libraries],
  'gnu_symbol_visibility': 'inlineshidden',
  'include_directories': [public_include, source_include, kernel_include],
  'override_options': ['unity=on', 'unity_size=24', 'b_ndebug=if-release'],
}

# All but the C interface, so that unit tests can link it.
gpumem_core = static_library(
  'gpumem_core',
  core_sources,
  library_ptx,
  kwargs: library_settings,
  link_with: file_library,
)
gpumem_core_dep = declare_dependency(
  dependencies: library_settings['dependencies'],
  include_directories: library_settings['include_directories'],
  link_with: gpumem_core,
)

version_script = meson.current_source_dir() / 'api/gpumem.map'
gpumem_lib = shared_library(
  'gpumem',
  api_sources,
  kwargs: library_settings,
  # nodelete makes dlclose safe: the library's threads and exit handlers outlive it.
  link_args: ['-Wl,--version-script=' + version_script, '-Wl,-z,nodelete'],
  link_depends: version_script,
  link_with: gpumem_core,
  soversion: '1',
  install: true,
  install_dir: library_folder,
)

# The simulator is built here so that it lies beside libgpumem, which looks for it there.
gpumem_sim = shared_library(
  'gpumem_sim',
  sim_sources,
  include_directories: [public_include, source_include],
  dependencies: [cuda_headers, system_libraries],
  link_with: sim_library_kernels,
  link_args: sim_link_args,
  link_depends: sim_link_depends,
  override_options: ['unity=on', 'unity_size=40'],
  install: true,
  install_dir: library_folder,
)

gpumem_dep = declare_dependency(link_with: gpumem_lib, include_directories: public_include)
gpumem_sim_dep = declare_dependency(link_with: gpumem_sim, include_directories: public_include)
meson.override_dependency('gpumem', gpumem_dep)

install_data('../include/gpumem.h', '../include/gpumem_sim.h', kwargs: as_headers)

if not for_wheel
  # The run path lets a program start from any prefix with no further setting.
  pkgconfig = import('pkgconfig')
  pkgconfig.generate(
    name: 'gpumem',
    description: 'The memory layer for GPU programs',
    libraries: ['-L${libdir}', '-Wl,-rpath,${libdir}', '-lgpumem'],
  )
  pkgconfig.generate(
    name: 'gpumem-sim',
    description: 'Controls for the gpumem simulator',
    libraries: ['-L${libdir}', '-Wl,-rpath,${libdir}', '-lgpumem_sim'],
  )
endif

subdir('cli')
