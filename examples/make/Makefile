# Builds in a workspace, so the host needs no compiler. The sources and the result stay here.
#
#     make
#
# sbxctl uses your only mount, or the one that SBXFS_MOUNT names.

WORKSPACE ?= hello-build

hello: hello.c
	files=$$(sbxctl new --ensure $(WORKSPACE) expires=7d) && cp $^ "$$files" && \
	sbxctl run -w $(WORKSPACE) $(CC) $(CFLAGS) -o $@ $^ && \
	cp "$$files/$@" $@

clean:
	sbxctl rm --ignore-missing $(WORKSPACE)
	rm -f hello

.PHONY: clean
.DELETE_ON_ERROR:
