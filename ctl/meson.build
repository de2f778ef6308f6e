ctl_sources = files(
  'checker.c',
  'control.c',
  'ctl.c',
  'env.c',
  'exec.c',
  'exit.c',
  'expires.c',
  'info.c',
  'job_status.c',
  'job_stdin.c',
  'jobs.c',
  'log.c',
  'output.c',
  'scanner.c',
  'script.c',
  'shell.c',
  'shells.c',
  'sleep_after.c',
  'state.c',
  'status.c',
  'table.c',
  'value.c',
)

ctl = declare_dependency(
  link_with: static_library('ctl', ctl_sources, dependencies: workspace),
  dependencies: workspace,
)
