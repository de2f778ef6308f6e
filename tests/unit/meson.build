cmocka = dependency('cmocka')

# Each NAME is built from test_NAME.c, with the layer that it tests.
unit_tests = {
  'policy': workspace,
  'quantities': base,
  'settings': workspace,
  'words': base,
  'docker_parsers': engine,
  'docker_state': engine,
  'shell_answer': transport,
  'script': ctl,
}

foreach name, layer : unit_tests
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [cmocka, layer]))
endforeach
