cc = meson.get_compiler('c')
vector_code = 'typedef int four __attribute__((vector_size(16))); int f(four x) { return (-x)[0]; }'
if not cc.compiles(vector_code, name: 'GNU vector extensions')
  error(
    'treecore needs a C compiler with GNU vector extensions, and @0@ has none.'.format(cc.get_id()),
    'Set CC to gcc or clang; on Windows, to the gcc of MinGW-w64.',
  )
endif
fully_optimised = get_option('optimization') == '3'

openmp = dependency('openmp', language: 'c', required: get_option('openmp'))
libm = cc.find_library('m', required: false)
c_args = ['-DTC_VERSION="@0@"'.format(meson.project_version())]
c_args += cc.get_supported_arguments('-fno-math-errno')
if not openmp.found()
  warning('This compiler has no OpenMP: treecore will run on one thread.')
elif cc.has_function('omp_pause_resource_all', prefix: '#include <omp.h>', dependencies: openmp)
  c_args += '-DTC_HAS_OMP_PAUSE'
endif

subdir('simd')

# Modules by folder. Each has a .pyx and a .pyi, and a name that no other folder uses.
# Ninja starts them in this order: the slowest go first, so that no core waits for one at the end.
extensions = {
  'cart': ['_cart'],
  'influence': ['_grids', '_context'],
  'woods': ['_boltzmann', '_reconstruction'],
  'ntk': ['_tangent_kernel', '_soft_trees'],
  'hyperbolic': ['_hyperbolic'],
  '.': ['_nodes', '_runtime'],
}

# Cython marks the code that runs once, at import, with this macro.
if cc.get_id() == 'gcc' and fully_optimised
  c_args += '-DCYTHON_SMALL_CODE=__attribute__((cold, optimize("O0")))'
endif

directives = [
  'language_level=3',
  'boundscheck=' + get_option('boundscheck').to_string('True', 'False'),
  'wraparound=False',
  'cdivision=True',
  'initializedcheck=False',
  'autotestdict=False',
  'auto_pickle=False',
]

# One copy of Cython's memoryview code serves every extension. It has no loop that needs -O3.
utility = custom_target(
  output: '_cyutility.c',
  command: [meson.get_compiler('cython').cmd_array(), '--generate-shared=@OUTPUT@'],
)
modules = [['_cyutility', utility, 'treecore/_ext', fully_optimised ? ['-O2'] : []]]
foreach folder, names : extensions
  package = folder == '.' ? 'treecore/_ext' : 'treecore/_ext' / folder
  py.install_sources(folder / '__init__.py', subdir: package)
  foreach name : names
    modules += [[name, folder / name + '.pyx', package, []]]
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
    c_args: c_args + module[3],
    dependencies: [openmp, libm],
    link_with: simd_libraries,
    limited_api: '3.11',
    subdir: module[2],
    install: true,
  )
endforeach
