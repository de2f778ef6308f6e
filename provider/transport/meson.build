transport = declare_dependency(dependencies: [engine, wire, uv])
