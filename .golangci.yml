version: "2"

run:
  build-tags: [interop, packaging]
  allow-parallel-runners: true

linters:
  default: standard
  enable:
    - bidichk
    - bodyclose
    - copyloopvar
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - godox
    - intrange
    - makezero
    - misspell
    - nilerr
    - nolintlint
    - nosprintfhostport
    - predeclared
    - reassign
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling # Close, Flush, Print and os.Remove

formatters:
  enable: [gofmt, goimports]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
