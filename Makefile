VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
GO_BUILD = CGO_ENABLED=0 go build -trimpath -ldflags '-s -w -X imdp/internal/cli.stamped=$(VERSION)'
GOLANGCI_LINT = github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
DIST ?= dist
SHA256SUM = $(if $(shell command -v sha256sum),sha256sum,shasum -a 256)

.PHONY: build demo dist test test-integration test-compose lint chaos bench

build:
	$(GO_BUILD) -o bin/imdp ./cmd/imdp

demo: build
	bin/imdp demo

# An archive for each of PLATFORMS, and their checksums.
dist:
	set -e; mkdir -p '$(DIST)'; : > '$(DIST)/SHA256SUMS'; stage=$$(mktemp -d); trap 'rm -rf "$$stage"' EXIT; \
	for platform in $(PLATFORMS); do \
		os=$${platform%/*}; arch=$${platform#*/}; name=imdp_$(subst /,-,$(VERSION))_$${os}_$$arch; \
		GOOS=$$os GOARCH=$$arch $(GO_BUILD) -o "$$stage/$$name/imdp" ./cmd/imdp; \
		cp -R $(wildcard *.md) docs api "$$stage/$$name"; rm "$$stage/$$name"/api/*.go; \
		tar -czf '$(DIST)'/$$name.tar.gz --owner=0 --group=0 -C "$$stage" $$name; \
		(cd '$(DIST)' && $(SHA256SUM) $$name.tar.gz >> SHA256SUMS); \
	done

# -race also checks pointer arithmetic, which doubles the time of SQLite's translated C code. That is turned off there.
# Without the GORACE setting, each package's tests would sleep for a second at the end.
GO_TEST_RACE = GORACE=atexit_sleep_ms=0 go test -race -gcflags=modernc.org/...=-d=checkptr=0 -timeout 20m

test:
	$(GO_TEST_RACE) ./...

# Needs PostgreSQL, PgBouncer, nginx, Chromium, Docker, promtool and Python. It fails if one is missing.
test-integration:
	go test -tags integration -count=1 -timeout 40m ./...
	MESHTEST_RACE=1 $(GO_TEST_RACE) ./internal/test/e2e ./internal/test/chaos
	go test -C internal/test/interop -count=1 -tags integration ./...
	go test -C internal/test/modelsdks -count=1 ./...
	go test -C internal/test/kubernetes -count=1 ./...
	go test -C internal/test/bench -count=1 -timeout 20m .

# The part of test-integration that builds the image and runs compose.yaml.
test-compose:
	go test -tags integration -count=1 -timeout 30m -run TestCompose ./internal/test/deploy

lint:
	set -e; for module in . internal/test/bench internal/test/interop internal/test/kubernetes internal/test/modelsdks; do \
		(cd $$module && go run $(GOLANGCI_LINT) run ./... && go vet -tags integration ./...); \
	done

# The full form of internal/test/chaos, on both stores, without and with a released sidecar. `make test` runs a short one.
SEED ?= 1
chaos:
	go test -tags integration -count=1 -timeout 60m -v -run TestNothingIsLost ./internal/test/chaos \
		-seed=$(SEED) -delegations=10000 -kills=120 -callers=64

# Needs Linux, PostgreSQL and a quiet machine. For a part: make bench BENCH='-only rate,latency -rounds 5'
bench: build
	MESHTEST_BINARY=$(CURDIR)/bin/imdp go -C internal/test/bench test -run '^$$' -bench . -benchtime 1x -out $(CURDIR)/bin/bench.md $(BENCH)
