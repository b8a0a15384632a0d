package peers

import (
	"bytes"
	"encoding/json"
	"net/http"
	"path/filepath"
	"runtime"
	"testing"
)

// Anvil is a chain of its own, which mines each transaction at once until told otherwise.
type Anvil struct {
	URL string
	t   testing.TB
}

// StartAnvil starts a chain.
func StartAnvil(t testing.TB) *Anvil {
	t.Helper()
	_, source, _, _ := runtime.Caller(0)
	binary := filepath.Join(filepath.Dir(source), "node_modules/@foundry-rs/anvil-"+runtime.GOOS+"-"+runtime.GOARCH, "bin/anvil")
	anvil := start(t, find(t, binary, "run `npm ci --ignore-scripts` in test/peers"),
		"--host", "127.0.0.1", "--port", "0", "--accounts", "1", "--cache-path", t.TempDir())
	return &Anvil{URL: "http://" + anvil.word(t, "Listening on "), t: t}
}

// Call makes a JSON-RPC call, and decodes its result into result unless that is nil.
func (a *Anvil) Call(result any, method string, params ...any) {
	a.t.Helper()
	body, err := json.Marshal(map[string]any{"jsonrpc": "2.0", "id": 1, "method": method, "params": append([]any{}, params...)})
	must(a.t, err)
	response, err := http.Post(a.URL, "application/json", bytes.NewReader(body))
	must(a.t, err)
	defer response.Body.Close()
	var reply struct{ Result, Error json.RawMessage }
	must(a.t, json.NewDecoder(response.Body).Decode(&reply))
	if reply.Error != nil {
		a.t.Fatalf("%s: %s", method, reply.Error)
	}
	if result != nil {
		must(a.t, json.Unmarshal(reply.Result, result))
	}
}
