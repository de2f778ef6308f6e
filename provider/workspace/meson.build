workspace = declare_dependency(dependencies: transport)
