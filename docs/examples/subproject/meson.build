project('quickstart', 'cpp', default_options: ['cpp_std=c++17'])

executable('quickstart', 'quickstart.cpp', dependencies: dependency('gpumem', fallback: 'gpumem'))
