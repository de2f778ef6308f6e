ctl_sources = files(
  'checker.c',
  'ctl.c',
  'exec.c',
  'exit.c',
  'job_status.c',
  'job_stdin.c',
  'jobs.c',
  'output.c',
  'scanner.c',
  'script.c',
  'shell.c',
  'shells.c',
  'state.c',
  'table.c',
)

ctl = declare_dependency(
  link_with: static_library('ctl', ctl_sources, dependencies: workspace),
  dependencies: workspace,
)
