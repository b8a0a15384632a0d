version: "2"
run:
  tests: true
  timeout: 8m
linters:
  default: standard
  enable:
    - errorlint
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
  settings:
    errcheck:
      exclude-functions:
        - crypto/rand.Read # documented never to fail
    misspell:
      ignore-rules: [cancelled, signalled]
  exclusions:
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
