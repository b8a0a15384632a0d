package mcp

import (
	"os"
	"os/exec"
	"testing"
)

func TestTheTypeScriptSDK(t *testing.T) {
	if _, err := os.Stat("typescript/node_modules/@modelcontextprotocol/sdk"); err != nil {
		const missing = "@modelcontextprotocol/sdk is not installed: run `npm ci --ignore-scripts --prefix test/mcp/typescript`"
		if os.Getenv("CI") != "" {
			t.Fatal(missing)
		}
		t.Skip(missing)
	}
	w := newWorld(t, anything)
	e := w.http("")
	peer := exec.CommandContext(t.Context(), "node", "typescript/peer.js", binary, e.url, w.work)
	peer.Env = append(w.home.Command().Env, "QALSH_MCP_TOKEN="+e.token)
	output, err := peer.CombinedOutput()
	if err != nil {
		t.Fatalf("%v:\n%s", err, output)
	}
	w.wantIn(string(output), "stdio "+oldest+" ok", "stdio "+withSession+" ok", "http "+oldest+" ok", "http "+withSession+" ok")
}
