export GOTOOLCHAIN := go1.27.3
# The release's settings hold for tools and tests too, so that each library is compiled once.
export CGO_ENABLED := 0
export GOFLAGS += -trimpath

# v1.2.0-3-gabc1234 gives 1.2.0+3.gabc1234. Before the first tag, commits are counted. Both sort rightly in dpkg and rpm.
VERSION ?= $(or $(shell git describe --tags --dirty --match 'v[0-9]*' 2>/dev/null | sed 's/^v//; s/-\(rc\|alpha\|beta\)/~\1/; s/-/+/; s/-/./g'),\
	$(shell git log -1 --format="0.0.0+$$(git rev-list --count HEAD 2>/dev/null).g%h" 2>/dev/null),0.0.0)
PREFIX ?= /usr/local
BIN ?= bin
BINARY ?= $(BIN)/nodegate
DIST ?= dist
ARCHES ?= amd64 arm64
LAPTOPS ?= darwin/amd64 darwin/arm64 windows/amd64
SEED ?= 1
SEEDS ?= 1000
FUZZTIME ?= 1m
# The id of a GnuPG key with which "make dist" signs SHA256SUMS.
SIGN_KEY ?=

# Linters, packagers and the real parts that tests run on.
TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/nodegate-tools
LINT_VERSION := v2.15.0
LINT := $(TOOLS)/golangci-lint-$(LINT_VERSION)/golangci-lint
NFPM_VERSION := v2.48.0
NFPM := $(TOOLS)/nfpm-$(NFPM_VERSION)/nfpm
WITH_PARTS = PATH='$(TOOLS)/kubernetes/bin:$(TOOLS)/deploy/bin':"$$PATH":/usr/sbin:/sbin TEST_GUEST='$(TOOLS)/guest'
BUILD := go build -ldflags '-s -w -X main.version=$(VERSION)'
ROOT = $(DESTDIR)$(PREFIX)
# The manual is installed with the examples that it links to, in the same layout. The patterns leave out Terraform's state and variables.
MANUAL = README.md CHANGELOG.md $(wildcard docs/*.md docs/*/*.md packaging/*.example.* packaging/ansible/*.yml packaging/ansible/roles/nodegate/*/*.yml \
	packaging/cloud-init/user-data.yaml packaging/packer/*.pkr.hcl packaging/packer/*.sh packaging/prometheus/*.yaml packaging/sweep/* packaging/patching/* \
	packaging/terraform/*.tf packaging/terraform/*.tftpl packaging/terraform/nodegate*/*.tf packaging/terraform/nodegate/*.sh packaging/terraform/examples/*/*.tf)
# Every date in a release is the commit's, so that two builds of one commit are the same.
export SOURCE_DATE_EPOCH ?= $(or $(shell git log -1 --format=%ct 2>/dev/null),0)

.PHONY: build binary toolchain install dist demo sandbox bench parts quick test soak fuzz lint

# Go fetches the toolchain above by itself from 1.21 on. An older Go would only say that go.mod is invalid.
toolchain: GO_VERSION = $(shell GOTOOLCHAIN=local go env GOVERSION)
toolchain:
	@case '$(GO_VERSION)' in ''|go1.1?|go1.1?.*|go1.20|go1.20.*) echo 'The build needs Go 1.21 or later: https://go.dev/dl/' >&2; exit 1;; esac

build: toolchain
	$(BUILD) -o $(BIN)/nodegate ./cmd/nodegate
	rm -rf $(BIN)/share && mkdir -p $(BIN)/share/man
	go build -tags man -o $(BIN)/share/generate ./cmd/nodegate
	$(BIN)/share/generate man $(BIN)/share/man docs/configuration.md && gzip -9n $(BIN)/share/man/*
	for shell in bash zsh fish; do $(BIN)/share/generate completion $$shell >$(BIN)/share/$$shell || exit; done
	rm $(BIN)/share/generate

# It builds only if "make build" has not, since root often has no Go. It enables and starts nothing.
install: $(if $(wildcard $(BIN)/share/fish),,build)
	install -D -m 755 '$(BINARY)' '$(ROOT)/bin/nodegate'
	install -D -m 644 -t '$(ROOT)/lib/systemd/system' systemd/*.service
	sed -i 's|/usr/local/bin/|$(PREFIX)/bin/|' '$(ROOT)'/lib/systemd/system/nodegate*.service
	packaging/scripts/expose-units.sh '$(DESTDIR)' '$(PREFIX)'
	install -D -m 644 -t '$(ROOT)/share/man/man5' $(BIN)/share/man/*.5.gz
	install -D -m 644 -t '$(ROOT)/share/man/man8' $(BIN)/share/man/*.8.gz
	install -D -m 644 -t '$(ROOT)/share/doc/nodegate' packaging/*.example.*
	for file in $(MANUAL); do install -D -m 644 $$file '$(ROOT)/share/doc/nodegate/'$$file || exit; done
	install -D -m 644 $(BIN)/share/bash '$(ROOT)/share/bash-completion/completions/nodegate'
	install -D -m 644 $(BIN)/share/zsh '$(ROOT)/share/zsh/site-functions/_nodegate'
	install -D -m 644 $(BIN)/share/fish '$(ROOT)/share/fish/vendor_completions.d/nodegate.fish'

dist: build $(NFPM)
	MAKE='$(MAKE)' NFPM='$(NFPM)' VERSION='$(VERSION)' SIGN_KEY='$(SIGN_KEY)' LAPTOPS='$(LAPTOPS)' packaging/dist.sh '$(DIST)' $(ARCHES)

binary: toolchain
	$(BUILD) -o '$(BINARY)' ./cmd/nodegate

# DEMO=-rke1-race shows the race in RKE1's registration instead.
demo:
	@go run ./test/demo $(DEMO)

# GUEST=1 opens a shell in a throw-away real node, which needs root.
sandbox: $(if $(GUEST),parts)
	@$(WITH_PARTS) go run ./test/sandbox $(if $(GUEST),-guest)

bench:
	$(WITH_PARTS) go run ./test/bench $(BENCH)

parts:
	test/install-parts.sh '$(TOOLS)'

# The unit tests, and one join by each method against the simulator. It needs no root and installs nothing.
QUICK := TestBurstHasNoRace|TestRKE2WalkOnTheSimulator|TestHostOfADeletedClusterIsCleanedAndJoins|TestMemberIsLeftAlone|TestLeaveOrder|TestCheck
quick:
	go test -short $$(go list ./... | grep -v '/test\($$\|/\)')
	go test -short -parallel 6 -run '^($(QUICK))$$' ./test

# Most tests wait on timers, so more of them run at once than there are cores. In test/, only nodegate
# gets the race detector, because the simulator runs remotedialer's server, which races with itself.
test: parts
	$(WITH_PARTS) CGO_ENABLED=1 go test -race -count=1 $$(go list ./... | grep -v '/test\($$\|/\)')
	$(WITH_PARTS) TEST_RACE=1 go test -count=1 -p 2 -parallel 6 -timeout 24m ./test/...

# Each seed of the second test runs up to five real etcd members for about a minute, so it gets a tenth as many seeds.
soak: ETCD_SEEDS ?= $(shell echo $$(( ($(SEEDS) + 9) / 10 )))
soak: parts
	$(WITH_PARTS) CI=true go test ./test -count=1 -parallel 24 -timeout 0 -run '^TestFaults$$' -seed $(SEED) -seeds $(SEEDS)
	$(WITH_PARTS) CI=true go test ./test -count=1 -parallel 4 -timeout 0 -run '^TestConcurrentMembershipChanges$$' -seed $(SEED) -seeds $(ETCD_SEEDS)

fuzz:
	go test ./agent/config -run none -fuzz JoinCommand -fuzztime $(FUZZTIME)
	go test ./agent/config -run none -fuzz Config -fuzztime $(FUZZTIME)
	go test ./registration/rke1 -run none -fuzz Refusal -fuzztime $(FUZZTIME)
	go test ./preflight/safefs -run none -fuzz Mountinfo -fuzztime $(FUZZTIME)

lint: $(LINT)
	go vet ./...
	go vet -tags man ./cmd/...
	'$(LINT)' run ./...
	go mod tidy -diff

$(LINT):
	GOBIN='$(dir $(LINT))' go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

$(NFPM):
	GOBIN='$(dir $(NFPM))' go install github.com/goreleaser/nfpm/v2/cmd/nfpm@$(NFPM_VERSION)
