# make           builds Convoy into build/PROFILE, which is a complete installation
# make demo      builds the least that an example needs into build/demo, and runs it on 4 ranks
# make install   copies the installation to DESTDIR/PREFIX
# make dist      packs the installation as a tarball and a wheel, in build/dist
# make test      runs the project's own tests
# make test-verbs   tests the InfiniBand and RoCE plugin in emulated guests
# make test-ofi     tests the libfabric plugin on each provider that needs no adapter
# make test-nfs     tests MPI-IO on an NFS export between emulated guests
# make test-gpu     tests GPU buffers, on this host's GPU or else on a stand-in
# make test-arm     builds for aarch64, and tests that under emulation
# make test-packages   installs Convoy in each way that users do, and runs a job with each
# make lint      runs the formatters and linters
# make conformance   runs outside suites
# make check-model   checks the choice of collective algorithms against a simulated cluster
# make bench     compares Convoy with Open MPI, MPICH and Intel MPI

PREFIX ?= /usr/local
# The profile `dev` builds several times faster, and runs slower.
PROFILE ?= release
CARGO ?= cargo
# Rust's name for another processor to build for. ci/arm sets it, and the compilers that go with it.
RUST_TARGET ?=

VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
RELEASE := convoy-$(VERSION)-$(or $(firstword $(subst -, ,$(RUST_TARGET))),$(shell uname -m))-linux
BUILT := $(or $(CARGO_TARGET_DIR),target)/$(RUST_TARGET:%=%/)$(PROFILE:dev=debug)
CARGO_BUILD := $(CARGO) build --profile $(PROFILE) $(RUST_TARGET:%=--target %)
TREE := $(CURDIR)/build/$(RUST_TARGET:%=%-)$(PROFILE)
$(if $(word 2,$(TREE)),$(error make cannot build in a path with a space: $(TREE); move the checkout))
# A plugin is built if its headers are installed, and so is the libclang that parses them.
HAS_LIBCLANG := { [ -n "$$LIBCLANG_PATH" ] || /sbin/ldconfig -p | grep -q 'libclang[-.][0-9s]'; }
VERBS ?= $(shell pkg-config --exists libibverbs librdmacm 2>/dev/null && $(HAS_LIBCLANG) && echo yes)
OFI ?= $(shell pkg-config --exists libfabric 2>/dev/null && $(HAS_LIBCLANG) && echo yes)
PLUGIN_PACKAGES := pkgconf libibverbs-dev librdmacm-dev libfabric-dev libclang-dev
# The tools under which the tests run programs.
WRAPPER_PACKAGES := gdb linux-perf numactl strace time valgrind
# The C libraries to build. `ABIS=standard` leaves out those for MPICH's and Open MPI's binaries.
ABIS ?= standard mpich openmpi
# `FORTRAN=no` leaves out the Fortran modules, and the libraries' entry points for Fortran.
FORTRAN ?= yes
COMMANDS := mpiexec mpirun mpicc mpicxx mpic++ mpifort mpif90 mpif77 ompi_info mpichversion \
	oshcc oshcxx oshc++ oshrun

.PHONY: all demo install dist test test-verbs test-ofi test-nfs test-gpu test-arm test-packages lint conformance check-model bench clean

all:
	$(CARGO_BUILD) -p convoy-cli --bin convoy $(ABIS:%=-p convoy-c-%) -p convoy-shmem --lib \
		$(if $(filter no,$(FORTRAN)),--no-default-features)
	@install -d $(TREE)/bin $(TREE)/include $(TREE)/lib/pkgconfig
	@install -C $(BUILT)/convoy $(TREE)/bin/convoy
	@for command in $(COMMANDS); do ln -sf convoy $(TREE)/bin/$$command; done
	@$(CARGO) run --quiet --profile $(PROFILE:release=dev) -p convoy-signatures -- bindings/c/src $(BUILT)/generated
	@CC="$(CC)" FORTRAN=$(FORTRAN) VERSION=$(VERSION) bindings/install $(BUILT) $(TREE) $(ABIS)
	@$(CARGO) run --quiet --profile $(PROFILE:release=dev) -p convoy-shmem-signatures -- bindings/shmem $(BUILT)/generated/shmem
	@CC="$(CC)" VERSION=$(VERSION) bindings/shmem/install $(BUILT) $(TREE)
	@install -C -m 644 plugin/include/convoy_btl.h $(TREE)/include/convoy_btl.h
	@CC="$(CC)" packaging/install-loaders $(TREE)
	@packaging/install-share $(TREE) $(VERSION)
ifeq ($(VERBS),yes)
	$(CARGO_BUILD) -p convoy-btl-verbs --features ibverbs
	@install -C -D $(BUILT)/libmca_btl_verbs.so $(TREE)/lib/convoy/mca_btl_verbs.so
else ifneq ($(VERBS),no)
	@echo "Not building the InfiniBand and RoCE plugin: it needs pkg-config, libibverbs-dev, librdmacm-dev and libclang-dev."
endif
ifeq ($(OFI),yes)
	$(CARGO_BUILD) -p convoy-btl-ofi --features libfabric
	@install -C -D $(BUILT)/libmca_btl_ofi.so $(TREE)/lib/convoy/mca_btl_ofi.so
else ifneq ($(OFI),no)
	@echo "Not building the plugin for EFA, Slingshot and Omni-Path: it needs pkg-config, libfabric-dev and libclang-dev."
endif

demo:
	@$(MAKE) --no-print-directory all PROFILE=demo ABIS=standard FORTRAN=no VERBS=no OFI=no
	build/demo/bin/mpicc -O2 examples/heat.c -o build/heat -lm
	build/demo/bin/mpiexec --timeout 60 -n 4 build/heat
	@echo 'The build in build/demo is not optimised. Use `make` or `make install` for real work and for timing.'

install: all
	install -d "$(DESTDIR)$(PREFIX)"
	cp -RP --remove-destination $(TREE)/. "$(DESTDIR)$(PREFIX)"

dist: all
	@install -d build/dist
	tar -czf build/dist/$(RELEASE).tar.gz --owner=0 --group=0 --transform='flags=r;s|^\.|$(RELEASE)|' -C $(TREE) .
	CC="$(CC)" python3 -B packaging/backend.py $(TREE) build/dist

test:
	ci/install-packages $(PLUGIN_PACKAGES) gfortran $(WRAPPER_PACKAGES)
	$(MAKE) all
	CONVOY_PREFIX=$(TREE) ci/test

test-verbs: all
	CONVOY_PREFIX=$(TREE) ci/test-verbs $(ARGS)

test-ofi: all
	CONVOY_PREFIX=$(TREE) ci/test-ofi

test-nfs: all
	CONVOY_PREFIX=$(TREE) ci/test-nfs $(ARGS)

test-gpu: all
	CONVOY_PREFIX=$(TREE) $(CARGO) test --locked -p convoy-mpi-tests --test mpi gpu::
	CONVOY_PREFIX=$(TREE) ci/conformance --gpu --quick --fabric sm

test-arm:
	ci/arm ci/test-arm $(ARGS)

test-packages:
	ci/test-packages

lint:
	ci/install-packages $(PLUGIN_PACKAGES)
	ci/lint

conformance: all
	CONVOY_PREFIX=$(TREE) ci/conformance $(ARGS)
	$(if $(ARGS),,CONVOY_PREFIX=$(TREE) ci/conformance-components)
	$(if $(ARGS),,CONVOY_PREFIX=$(TREE) ci/conformance --gpu)
	$(if $(ARGS),,CONVOY_PREFIX=$(TREE) ci/large-jobs)
	$(if $(ARGS),,CONVOY_PREFIX=$(TREE) ci/test-nfs)
	$(if $(ARGS),,CONVOY_PREFIX=$(TREE) ci/binaries)
	$(if $(ARGS),,CONVOY_PREFIX=$(TREE) ci/libraries)
	$(if $(ARGS),,CONVOY_PREFIX=$(TREE) ci/toolchains)
	$(if $(ARGS),,ci/kill-soak $(TREE))
	$(if $(ARGS),,CONVOY_PREFIX=$(TREE) ci/checkpoint-soak)
	$(if $(ARGS),,CONVOY_PREFIX=$(TREE) ci/feature-soak)

check-model:
	$(CARGO) test -p convoy-sim --test choices -- --include-ignored --nocapture --test-threads 1

bench: all
	bench/all $(TREE) $(PASSES)

clean:
	rm -rf build
	$(CARGO) clean
