datadir = get_option('datadir')

foreach name, program : {'sbxctl': sbxctl, 'sbxfs': sbxfs}
  install_data('completions/bash' / name, install_dir: datadir / 'bash-completion/completions')
  install_data('completions/fish' / name + '.fish', install_dir: datadir / 'fish/vendor_completions.d')
  install_data('completions/zsh/_' + name, install_dir: datadir / 'zsh/site-functions')

  # A page quotes --help, so building it runs the program.
  custom_target(
    name + '.1',
    input: 'man' / name + '.1.in',
    output: name + '.1',
    command: [find_program('man/render.py'), '@INPUT@', program],
    capture: true,
    install: true,
    install_dir: get_option('mandir') / 'man1',
  )
endforeach

configure_file(
  input: 'sbxfs.service.in',
  output: 'sbxfs.service',
  configuration: {'bindir': get_option('prefix') / get_option('bindir')},
  install_dir: 'lib/systemd/user',
)
