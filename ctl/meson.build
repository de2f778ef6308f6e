ctl = declare_dependency(dependencies: workspace)
