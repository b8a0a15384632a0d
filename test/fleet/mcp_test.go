package fleet

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"qalsh/events/fleet"
)

func TestMCPFindsTheHostsThatAnAgentIsGranted(t *testing.T) {
	w := newWorld(t)
	w.enrol("bob", "")
	serve := func() func(host, naming string) {
		transport := &sdk.CommandTransport{Command: w.fleet.Home("agent-bob").Command("mcp")}
		session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(t.Context(), transport, nil)
		w.check(err)
		t.Cleanup(func() { _ = session.Close() })
		return func(host, naming string) {
			t.Helper()
			result, err := session.CallTool(t.Context(), &sdk.CallToolParams{
				Name: "ssh_run_command", Arguments: map[string]string{"host": host, "command": "echo hello", "shell_id": "new"},
			})
			w.check(err)
			if said, _ := json.Marshal(result); !strings.Contains(string(said), naming) {
				t.Errorf("host %q gave %s, want %q", host, said, naming)
			}
		}
	}
	want := serve()
	want("web", "has no host web")
	w.check(w.fleet.Grant("bob", fleet.All, time.Hour))
	w.eventually("the device has the grant", func() bool { return strings.Contains(w.operate("audit", "--events"), "bob is granted") })
	want("web", "EXITED")
	want("", "EXITED")

	// The one host that has been used is not the only one.
	_, err := w.fleet.Enrol("db", w.policy(""))
	w.check(err)
	want = serve()
	want("", "name one in `host`: db, web")
	want("db", "db is offline")
}
