cc = meson.get_compiler('c')

# Each has a .pyx and a .pyi.
extensions = [
  '_runtime',

  # Trees
  '_nodes',
  '_predict',

  # CART
  '_grower',
  '_growth',
  '_medians',
  '_memory',
  '_out_of_bag',
  '_prune',
  '_quantiles',
  '_ranks',
  '_sampling',
  '_scan',
  '_sort',
  '_sources',
  '_splitter',
  '_subsets',
  '_summary',
  '_workspace',

  # Influence trees
  '_influence_sweep',
  '_grid_bins',
  '_grid_cells',
  '_grid_lines',
  '_grid_search',
  '_grid_grow',

  # Tangent kernels
  '_ntk_cholesky',
  '_ntk_kernel',

  # Deep Woods
  '_boltzmann',
  '_boltzmann_partition',
  '_boltzmann_training',

]

# Row functions, compiled once for every SIMD level: see simd/dispatch.h.
simd_sources = files(
  'simd/checks.c',

  # CART
  'simd/gains.c',
  'simd/rows.c',

  # Influence trees
  'simd/grid.c',

  # Tangent kernels
  'simd/ntk32.c',
  'simd/ntk64.c',

  # Deep Woods
  'simd/boltzmann32.c',
  'simd/boltzmann64.c',
  'simd/partition.c',

)

openmp = dependency('openmp', language: 'c', required: get_option('openmp'))
libm = cc.find_library('m', required: false)
c_args = ['-DTC_VERSION="@0@"'.format(meson.project_version())]
c_args += cc.get_supported_arguments('-fno-math-errno')
if not openmp.found()
  warning('This compiler has no OpenMP: treecore will run on one thread.')
elif cc.has_function('omp_pause_resource_all', prefix: '#include <omp.h>', dependencies: openmp)
  c_args += '-DTC_HAS_OMP_PAUSE'
endif

simd_levels = {'baseline': []}
avx2 = ['-mavx2', '-mfma', '-mbmi', '-mbmi2', '-mpopcnt']
avx512 = avx2 + ['-mavx512f', '-mavx512dq', '-mavx512bw', '-mavx512vl', '-mprefer-vector-width=512']
if (
  host_machine.cpu_family() == 'x86_64'
  and cc.get_argument_syntax() == 'gcc'
  and cc.has_multi_arguments(avx512)
)
  simd_levels += {'avx2': avx2, 'avx512': avx512}
  c_args += '-DTC_X86_LEVELS'
endif

# Never -ffast-math: it would make the whole process flush subnormal numbers to zero.
vector_args = cc.get_supported_arguments(
  '-fopenmp-simd',
  '-fno-trapping-math',
  '-ffp-contract=fast',
)
simd_libraries = []
foreach level, level_args : simd_levels
  simd_libraries += static_library(
    'simd_' + level,
    simd_sources,
    c_args: c_args + vector_args + level_args + ['-DTC_LEVEL=' + level],
    gnu_symbol_visibility: 'hidden',
    pic: true,
  )
endforeach

directives = [
  'language_level=3',
  'boundscheck=' + get_option('boundscheck').to_string('True', 'False'),
  'wraparound=False',
  'cdivision=True',
  'initializedcheck=False',
  'autotestdict=False',
  'auto_pickle=False',
]

# One copy of Cython's memoryview code serves every extension.
sources = {
  '_cyutility': custom_target(
    output: '_cyutility.c',
    command: [meson.get_compiler('cython').cmd_array(), '--generate-shared=@OUTPUT@'],
  ),
}
stubs = []
foreach name : extensions
  sources += {name: name + '.pyx'}
  stubs += name + '.pyi'
endforeach

foreach name, source : sources
  py.extension_module(
    name,
    source,
    cython_args: [
      '-X' + ','.join(directives),
      '--shared=treecore._ext._cyutility',
      '-I' + meson.project_source_root(),
    ],
    c_args: c_args,
    dependencies: [openmp, libm],
    link_with: simd_libraries,
    limited_api: '3.11',
    subdir: 'treecore/_ext',
    install: true,
  )
endforeach

py.install_sources('__init__.py', stubs, subdir: 'treecore/_ext')
