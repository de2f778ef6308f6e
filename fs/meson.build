subdir('control')
subdir('files')

sbxfs = executable(
  'sbxfs',
  'dispatch.c',
  'main.c',
  'mountpoint.c',
  'notifier.c',
  'options.c',
  'service.c',
  'session.c',
  'watchdog.c',
  control_sources,
  files_sources,
  dependencies: [ctl, fuse],
  install: true,
)
