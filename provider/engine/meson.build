engine = declare_dependency(dependencies: [base, cjson, curl])
