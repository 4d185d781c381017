# Everything is built as the calling user. Targets that need root call sudo for just that step.

VERSION ?= $(shell awk '/^[#]+ [0-9]/ {print $$2; exit}' CHANGELOG.md)
PREFIX ?= /usr/local
ARCHES ?= amd64 arm64
FUZZTIME ?= 30s
NFPM ?= go run github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0

export CGO_ENABLED := 0
export GOFLAGS += -trimpath
export MESHD_BINARY := $(CURDIR)/bin/meshd

ifneq ($(shell id -u),0)
SUDO := sudo
AS_ROOT := -exec "sudo env 'PATH=$(PATH):/usr/sbin:/sbin' 'GOMODCACHE=$(shell go env GOMODCACHE)' 'MESHD_BINARY=$(MESHD_BINARY)'"
endif

BUILD = go build -ldflags "-s -w -X main.version=$(VERSION)"
TEST = go test $(AS_ROOT) -count=1 -vet=off
C_FILES = $(shell find bench bpf tests -name '*.[ch]')
SCRIPTS = .ci/run .ci/install tests/qemu/run tests/qemu/init $(wildcard deploy/package/*.sh tests/packaging/testdata/*.sh)

# The packages that have files behind build tag $(1).
tagged = $(shell grep -rlE --include='*.go' '^//go:build $(1)$$' . | xargs -r dirname | sort -u)

# From pkg/loader and tests. Each loads the programs, which takes seconds under emulation. None has to
# finish a step within a deadline, so a slow machine does not fail them.
KERNEL_SCENARIOS := \
	TestAttachReconcilesAndRemoveLeavesNothing/clsact \
	TestO3OtherFiltersAndXDPProgramsAreNeverReplaced/clsact \
	TestTheNextAgentAdoptsMapsAndSwapsEveryHook/clsact \
	TestDiagnosePassesOnAFitHostAndChangesNothing \
	TestXDPGivesTheSameVerdicts/ipv6 \
	TestQueuesReleaseInOrderAndOnTime/loopback-inbound \
	TestADeadlineReleasesBothEnds/loopback-outbound/connect \
	TestADeadlineReleasesBothEnds/loopback-outbound/http \
	TestAnOpenBreakerKeepsCallsFromTheEndpoint/tun-outbound \
	TestAFullBulkheadAnswers503OrTheFallback/loopback6-inbound \
	TestB10ACallerInAContainerIsGuardedAndChargedOnce/nat-ipv4

.PHONY: build demo test interop test-kernel test-packaging generate check-generated lint bench \
	soak fuzz packages install clean help root

build: ## Build bin/meshd, a static binary
	$(BUILD) -o bin/meshd ./cmd/meshd

demo: build ## Show meshd at work on real traffic, in throw-away namespaces
	$(SUDO) bin/meshd demo $(ARGS)

test: build root ## Run the tests; needs only Go, make and root
	$(TEST) ./... $(ARGS)

interop: build root ## Test with Redis, PostgreSQL, nginx, Prometheus and six HTTP clients
	$(TEST) -p 1 -tags interop $(call tagged,interop) $(ARGS)

test-kernel: build ## Run the data plane's tests and KERNEL_SCENARIOS on Linux 6.1, under QEMU
	go test -vet=off -c -o bin/kernel/ ./internal/dataplane ./tests/framer ./pkg/loader ./tests
	tests/qemu/run bin/kernel/dataplane.test bin/kernel/framer.test -- -test.short
	@tests/qemu/run -f bin/meshd -e MESHD_BINARY=/test/meshd bin/kernel/loader.test bin/kernel/tests.test -- \
		-test.short -test.v -test.parallel 2 -test.run "$$(echo $(KERNEL_SCENARIOS) | tr ' ' '|')" >bin/kernel/log; \
		status=$$?; grep -v '^=== ' bin/kernel/log; exit $$status
	@for name in $(KERNEL_SCENARIOS); do \
		grep -qe "--- PASS: $$name " bin/kernel/log || { echo "there is no test $$name"; exit 1; }; \
	done

test-packaging: build packages root ## Test the packages, the unit, the Vagrantfile and the Terraform module
	$(SUDO) tests/qemu/run -k
	$(TEST) -tags packaging ./tests/packaging $(ARGS)

generate: ## Compile bpf/ into gen/; needs clang-19, llvm-19 and libbpf-dev
	go generate ./gen/...

# It works on a copy, so it can run beside a build, and it shows up files that nothing generates.
check-generated: ## Fail if gen/ is not what make generate would write
	copy=$$(mktemp -d) && trap 'rm -r "$$copy"' EXIT && \
		cp -r go.mod go.sum bench bpf gen tests "$$copy" && find "$$copy/gen" -name '*_bpfel.*' -delete && \
		go -C "$$copy" generate ./gen/... && diff --recursive --brief gen "$$copy/gen"

lint: ## Check the Go, C and shell sources
	golangci-lint run ./...
	clang-format-19 --dry-run --Werror $(C_FILES)
	shellcheck $(SCRIPTS)

bench: build root ## Measure meshd beside its peers
	go run $(AS_ROOT) ./bench $(ARGS)

soak: build root ## Run mixed traffic and faults for ten minutes
	go run $(AS_ROOT) ./tests/soak $(ARGS)

fuzz: root ## Run each fuzz target for FUZZTIME
	@grep -rEo --include='*_test.go' '^func Fuzz\w+' . | while IFS=': ' read -r file _ name; do \
		echo "$$name"; \
		$(TEST) -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 20x "$${file%/*}" </dev/null || exit; \
	done

packages: build ## Write static binaries, .deb and .rpm files for ARCHES to dist/
	rm -rf dist
	mkdir -p dist bin/completions
	for shell in bash zsh fish; do bin/meshd completion $$shell >bin/completions/$$shell || exit; done
	for arch in $(ARCHES); do \
		GOARCH=$$arch $(BUILD) -o dist/meshd-linux-$$arch ./cmd/meshd || exit; \
		for format in deb rpm; do \
			ARCH=$$arch VERSION=$(VERSION) $(NFPM) package -f deploy/package/nfpm.yaml -p $$format -t dist || exit; \
		done; \
	done
	cd dist && sha256sum meshd* >SHA256SUMS

install: build ## Install the binary and units under PREFIX, and a config if there is none
	$(if $(DESTDIR),,$(SUDO)) deploy/package/install.sh '$(DESTDIR)' '$(PREFIX)'

clean: ## Remove what was built
	rm -rf bin dist

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "%-17s%s\n", $$1, $$2}' Makefile

# Asks for the password once, ahead of test binaries that start side by side.
root:
	@$(SUDO) true
