version: "2"
run:
  build-tags: [integration, record]
linters:
  default: standard
  enable: [copyloopvar, depguard, errorlint, misspell, nilerr, rowserrcheck, unconvert, usestdlibvars]
  exclusions:
    presets: [std-error-handling]
  settings:
    errcheck:
      # It fails the test itself, and returns the error only for further checks.
      exclude-functions: [imdp/internal/test/kit/meshtest.RequireError]
    depguard:
      # Imports point down this list: cli, sidecar or governance, client, capability, platform, protocol.
      rules:
        product:
          files: ["!$test", "!**/internal/test/**"]
          deny:
            - {pkg: imdp/internal/test, desc: only tests use the test kit}
        sidecar:
          files: ["**/internal/sidecar/**", "!$test"]
          deny:
            # A name is a prefix unless it ends in $, and "cli" alone would match "client".
            - &cli {pkg: imdp/internal/cli$, desc: only cmd/imdp imports the commands}
            - &below-cli {pkg: imdp/internal/cli/, desc: only the commands import their helpers}
            - &governance {pkg: imdp/internal/governance, desc: only cli imports governance}
        governance:
          files: ["**/internal/governance/**", "!$test"]
          deny:
            - *cli
            - *below-cli
            - &sidecar {pkg: imdp/internal/sidecar, desc: only cli imports the sidecar}
        client:
          files: ["**/internal/client/**", "!$test"]
          deny: [*cli, *below-cli, *sidecar, *governance]
        capability:
          files: ["**/internal/capability/**", "!$test"]
          deny:
            - *cli
            - *below-cli
            - *sidecar
            - *governance
            - &client {pkg: imdp/internal/client, desc: client is a higher layer}
        platform:
          files: ["**/internal/platform/**", "!$test"]
          deny:
            - *cli
            - *below-cli
            - *sidecar
            - *governance
            - *client
            - {pkg: imdp/internal/capability, desc: capability is a higher layer}
        protocol:
          files: ["**/internal/protocol/**", "!$test"]
          list-mode: lax
          allow: [imdp/internal/protocol]
          deny:
            - {pkg: imdp/internal, desc: protocol is the lowest layer}
        stores:
          files: ["**/internal/sidecar/store/**", "**/internal/governance/ledger/**", "!$test"]
          deny:
            - {pkg: net/http, desc: a store imports no transport}
            - {pkg: imdp/internal/platform/httpx, desc: a store imports no transport}
            - {pkg: imdp/internal/platform/signedhttp, desc: a store imports no transport}
            - {pkg: imdp/internal/client/localclient, desc: a store imports no transport}
        services:
          files:
            - "**/internal/sidecar/originator/**"
            - "**/internal/sidecar/delegate/**"
            - "**/internal/sidecar/backend/**"
            - "!$test"
          deny:
            - {pkg: imdp/internal/sidecar/api, desc: a face calls the services and is not called by them}
formatters:
  enable: [gofmt, goimports, golines]
  settings:
    goimports:
      local-prefixes: [imdp]
    golines:
      max-len: 120
      tab-len: 4
      reformat-tags: false
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
