# launch.c embeds the agent. Including this header makes it depend on the agent's build.
agent_path = custom_target(
  'agent_path.h',
  input: agent,
  output: 'agent_path.h',
  command: ['sh', '-c', 'printf "$0" "$1" "$(cksum <"$1")"', '#define AGENT_PATH "%s" /* %s */', '@INPUT@'],
  capture: true,
)

transport = declare_dependency(
  link_with: static_library(
    'transport',
    agent_path,
    'agent/agent_backend.c',
    'agent/direct.c',
    'agent/launch.c',
    'check.c',
    'pump.c',
    'transport.c',
    dependencies: [engine, wire, uv],
    build_by_default: false,
  ),
  dependencies: [engine, wire, uv],
)
