# How CUDA sources become modules. Use a command in a custom_target with a depfile, and
# `sim_module_dep` in a shared_module named NAME.sim, with a .cpp that includes the .cu.
kernel_flags = ['-std=c++17', '-I', meson.current_source_dir(), '-MD', '-MF', '@DEPFILE@']
ptx_command = [python, files('portable_ptx.py'), '@OUTPUT@', nvcc, kernel_flags, '@INPUT@']
cubin_command = [nvcc, kernel_flags, '-cubin', '-arch=sm_90', '@INPUT@', '-o', '@OUTPUT@']
fatbin_command = [nvcc, kernel_flags, '-fatbin', '-arch=sm_75', '@INPUT@', '-o', '@OUTPUT@']
sim_module_dep = declare_dependency(include_directories: include_directories('.'))
