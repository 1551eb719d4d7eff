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
if host_machine.system() == 'windows'
  # M_PI and its kin are not C11. Elsewhere Python.h asks for them.
  c_args += '-D_USE_MATH_DEFINES'
endif
if not openmp.found()
  warning('This compiler has no OpenMP: treecore will run on one thread.')
elif cc.has_function('omp_pause_resource_all', prefix: '#include <omp.h>', dependencies: openmp)
  c_args += '-DTC_HAS_OMP_PAUSE'
endif

# Modules by folder. Each has a .pyx and a .pyi, and a name that no other folder uses.
# Ninja starts them in this order: the slowest go first, so that no core waits for one at the end.
extensions = {
  'cart': ['_cart'],
  'influence': ['_grids', '_context'],
  'woods': ['_boltzmann', '_reconstruction'],
  'ntk': ['_tangent_kernel', '_soft_trees'],
  'explain': ['_explain'],
  '.': ['_nodes', '_branches', '_runtime', '_distinct', '_ubjson'],
  'hyperbolic': ['_hyperbolic'],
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

sources = []
c_files = []
modules = []
foreach folder, names : extensions
  package = folder == '.' ? 'treecore/_ext' : 'treecore/_ext' / folder
  py.install_sources(folder / '__init__.py', subdir: package)
  foreach name : names
    modules += [[name, package]]
    sources += folder / name + '.pyx'
    c_files += name + '.c'
    py.install_sources(folder / name + '.pyi', subdir: package)
  endforeach
endforeach
generated = custom_target(
  input: sources,
  output: c_files,
  depfile: 'cython.d',
  command: [
    [py, files('../../build_tools/cythonize.py'), '@OUTDIR@', '@DEPFILE@', '-I@SOURCE_ROOT@'],
    ['-X' + ','.join(directives), '--shared=treecore._ext._cyutility', '@INPUT@'],
  ],
).to_list()

# One copy of Cython's memoryview code serves every extension. It has no loop that needs -O3.
modules += [['_cyutility', 'treecore/_ext']]
generated += custom_target(
  output: '_cyutility.c',
  command: [py, '-m', 'cython', '--generate-shared=@OUTPUT@'],
)

subdir('simd')

if host_machine.system() == 'windows' and host_machine.cpu_family() == 'x86_64'
  c_args += ['-include', meson.current_source_dir() / 'mingw.h']
endif

foreach index : range(modules.length())
  name = modules[index][0]
  py.extension_module(
    name,
    generated[index],
    c_args: c_args + (name == '_cyutility' and fully_optimised ? ['-O2'] : []),
    dependencies: [openmp, libm],
    link_with: simd_libraries,
    limited_api: '3.11',
    subdir: modules[index][1],
    install: true,
  )
endforeach
