VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
GO_BUILD = CGO_ENABLED=0 go build -trimpath -ldflags '-s -w -X imdp/internal/cli.stamped=$(VERSION)'
GOLANGCI_LINT = github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0

.PHONY: build demo test test-integration lint

build:
	$(GO_BUILD) -o bin/imdp ./cmd/imdp

demo: build
	bin/imdp demo

test:
	go test -race -timeout 20m ./...

# Needs PostgreSQL, Chromium, Docker, promtool and Python. It fails if one is missing.
test-integration:
	go test -tags integration -timeout 40m ./...

lint:
	go run $(GOLANGCI_LINT) run ./...
	go vet -tags integration ./...

# The full form of internal/chaos, on SQLite and then on PostgreSQL. `make test` runs the short one.
SEED ?= 1
.PHONY: chaos
chaos:
	go test -tags integration -count=1 -timeout 60m -v -run TestNothingIsLost ./internal/chaos \
		-seed=$(SEED) -delegations=10000 -kills=120 -callers=64

# Needs Linux, PostgreSQL and a quiet machine. For a part: make bench BENCH='-only rate,latency -rounds 5'
.PHONY: bench
bench: build
	MESHTEST_BINARY=$(CURDIR)/bin/imdp go -C internal/bench test -run '^$$' -bench . -benchtime 1x -out $(CURDIR)/bin/bench.md $(BENCH)
