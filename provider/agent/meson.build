wire_sources = []
wire = declare_dependency(dependencies: base)
