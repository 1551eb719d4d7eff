cc = meson.get_compiler('c')

# Modules by folder. Each has a .pyx and a .pyi, and a name that no other folder uses.
extensions = {'.': ['_nodes', '_runtime']}
subdir('simd')

foreach family : ['cart', 'hyperbolic', 'influence', 'ntk', 'woods']
  subdir(family)
endforeach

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
if host_machine.system() == 'windows'
  # GCC does not align Windows' stack for wide vectors.
  avx2 += '-Wa,-muse-unaligned-vector-move'
endif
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
  # GCC fuses only under 'fast'; Clang then misses some, and paths that should agree would not.
  '-ffp-contract=' + (cc.get_id() == 'gcc' ? 'fast' : 'on'),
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
utility = custom_target(
  output: '_cyutility.c',
  command: [meson.get_compiler('cython').cmd_array(), '--generate-shared=@OUTPUT@'],
)
modules = [['_cyutility', utility, 'treecore/_ext']]
foreach folder, names : extensions
  package = folder == '.' ? 'treecore/_ext' : 'treecore/_ext' / folder
  py.install_sources(folder / '__init__.py', subdir: package)
  foreach name : names
    modules += [[name, folder / name + '.pyx', package]]
    py.install_sources(folder / name + '.pyi', subdir: package)
  endforeach
endforeach

foreach module : modules
  py.extension_module(
    module[0],
    module[1],
    cython_args: [
      '-X' + ','.join(directives),
      '--shared=treecore._ext._cyutility',
      '-I' + meson.project_source_root(),
    ],
    c_args: c_args,
    dependencies: [openmp, libm],
    link_with: simd_libraries,
    limited_api: '3.11',
    subdir: module[2],
    install: true,
  )
endforeach
