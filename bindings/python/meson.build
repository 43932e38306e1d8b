dlpack_library = shared_library(
  'gpumem_dlpack',
  'cupy.c',
  'dlpack.c',
  'interpreter.c',
  dependencies: [gpumem_dep, system_libraries],
  # Other libraries' arrays hold its deleter, and may outlive the interpreter.
  link_args: '-Wl,-z,nodelete',
  install: true,
  install_dir: package_folder / 'lib',
  install_rpath: '$ORIGIN',
)

# The whole folder, so that a new file cannot be forgotten.
if for_wheel
  install_subdir('gpumem', install_dir: python.get_install_dir())
else
  # For `gpumem run` under a Python that lacks the package. Links give it the layout of a wheel.
  caches = []
  foreach folder : ['.', '_startup', 'cupy', 'torch']
    caches += folder / '__pycache__'
  endforeach
  install_subdir(
    'gpumem',
    install_dir: package_folder,
    strip_directory: true,
    exclude_directories: caches,
  )
  foreach link : [
    ['.', 'include', header_folder],
    ['lib', 'gpumem', tool_folder / 'gpumem'],
    ['lib', 'libgpumem.so.1', library_folder / 'libgpumem.so.1'],
    ['lib', 'libgpumem_sim.so', library_folder / 'libgpumem_sim.so'],
  ]
    folder = get_option('prefix') / package_folder / link[0]
    target = run_command(relative_path, get_option('prefix') / link[2], folder, check: true)
    install_symlink(link[1], install_dir: package_folder / link[0], pointing_to: target.stdout())
  endforeach
endif
