export GOTOOLCHAIN := go1.27.3

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
# Linters and the real parts that tests run on.
TOOLS ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/nodegate-tools
LINT_VERSION := v2.15.0
LINT := $(TOOLS)/golangci-lint-$(LINT_VERSION)/golangci-lint

.PHONY: build demo test lint

build:
	CGO_ENABLED=0 go build -trimpath -ldflags '-s -w -X main.version=$(VERSION)' -o bin/nodegate ./cmd/nodegate

demo:
	go run ./test/demo

# Most tests wait on timers, so more of them run at once than there are cores.
test:
	test/install-parts.sh '$(TOOLS)'
	PATH='$(TOOLS)/kubernetes/bin':"$$PATH":/usr/sbin:/sbin go test -race -count=1 -p 2 -parallel 6 -timeout 18m ./...

lint: $(LINT)
	go vet ./...
	'$(LINT)' run ./...
	go mod tidy -diff

$(LINT):
	GOBIN='$(dir $(LINT))' go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
