project(
  'treecore',
  'c',
  version: '0.1.0',
  meson_version: '>=1.3',
  default_options: ['buildtype=release', 'c_std=c11'],
)

py = import('python').find_installation(pure: false)

install_subdir(
  'treecore',
  install_dir: py.get_install_dir(),
  exclude_directories: ['_ext', '__pycache__'],
)
subdir('treecore/_ext')
