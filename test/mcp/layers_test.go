package mcp

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"qalsh/events"
)

func TestFirstUseNeedsNoSetUp(t *testing.T) {
	p := bareWorld(t).stdio()
	if a := p.want(p.run("new", "echo hi"), events.Exited, "hi\n"); a.Device != "local" {
		t.Errorf("it ran on %s", a.Device)
	}
	p.wantRefusal(p.run("new", "touch "+p.path("made")), events.CodeNotAllowed)
	p.close()
	// The daemon is started again when it is needed.
	_, err := p.home.Run("device-stop", "local")
	p.check(err)
	p.want(p.stdio().run("new", "echo again"), events.Exited, "again\n")
}

func TestAWorkspaceIsOneServersOwn(t *testing.T) {
	w := bareWorld(t)
	elsewhere := t.TempDir()
	here, there := w.stdio("--workspace", w.work), w.stdio("--workspace", elsewhere)
	made := here.want(here.run("new", "for word in a b; do echo $word; done > made; cat made"), events.Exited, "a\nb\n")
	w.wantFile("made", "a\nb\n")
	other := there.want(there.run("new", "pwd"), events.Exited, elsewhere+"\n")

	escaped := filepath.Join(elsewhere, "escaped")
	here.run(made.Shell, "echo x > "+escaped)
	here.wantRefusal(here.call("ssh_write_file", args{"path": escaped, "content": "x"}), events.CodePath)
	here.wantError(here.call("ssh_write_file", args{"path": escaped, "content": "x", "host": other.Device}), "has no host")
	if _, err := os.Stat(escaped); err == nil {
		t.Error("one workspace wrote to another")
	}
	if hosts := there.call("list_ssh_hosts", nil); strings.Contains(hosts.text, made.Device) || len(hosts.Hosts) != 2 || !hosts.Hosts[1].Primary {
		t.Errorf("the hosts are:\n%s", hosts.text)
	}
	if a := w.stdio().run("new", "echo hi"); a.Device != "local" {
		t.Errorf("a server with no workspace answered:\n%s", a.text)
	}
}

func TestBadFlagsStartNothing(t *testing.T) {
	w := bareWorld(t)
	for flags, want := range map[string]string{
		"--http 0.0.0.0:0":       "not a loopback address",
		"--http nonsense":        "not an address",
		"--http=":                "--http is empty",
		"--workspace=":           "--workspace is empty",
		"--http :0 --tls-cert x": "go together",
		"--wait 0s":              "--wait must be",
		"--max-cents -1":         "whole number",
		"--as nobody":            "nobody",
	} {
		if output, err := w.home.Run(append([]string{"mcp"}, strings.Fields(flags)...)...); err == nil || output != "" || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %q and %v, want an error with %q", flags, output, err, want)
		}
	}
	if _, err := os.Stat(filepath.Join(w.home.Dir, "devices")); err == nil {
		t.Error("a device was made")
	}
}

func TestAnAgentWithNoHostsHasNoTools(t *testing.T) {
	w := newWorld(t, anything)
	w.setSettings("hosts: []\n")
	_, err := w.home.Run("init-agent", "unpaired")
	w.check(err)
	for _, agent := range []string{agentName, "unpaired"} {
		p := w.stdio("--as", agent)
		if _, err := p.try(t.Context(), "ssh_run_command", args{"command": "echo x > ran", "shell_id": "new", "host": "box"}); err == nil || len(p.toolNames()) != 0 {
			t.Errorf("%s has the tools %v, and a call gave %v", agent, p.toolNames(), err)
		}
	}
	w.wantFile("ran", "")
}

func TestEachLayerNarrows(t *testing.T) {
	w := newWorld(t, anything+"callers: {agent: {tools: [list_ssh_hosts, ssh_run_command, ssh_delete_file]}}\n")
	w.addDevice("other", anything)
	w.setSettings(`hosts: [box]
tools: [list_ssh_hosts, ssh_run_command, ssh_write_file]
middleware:
  - refuse: "rm *"
  - redact: "sk-[0-9]+"
`)
	w.write("kept", "key sk-123\n")
	p := w.stdio()

	p.wantError(p.call("ssh_run_command", args{"command": "echo x > ran", "shell_id": "new", "host": "other"}), "no host other")
	if hosts := p.call("list_ssh_hosts", nil).Hosts; len(hosts) != 1 {
		t.Errorf("the hosts are %+v", hosts)
	}

	if names := p.toolNames(); !slices.Equal(names, []string{"list_ssh_hosts", "ssh_run_command", "ssh_write_file"}) {
		t.Errorf("the tools are %v", names)
	}
	if _, err := p.try(t.Context(), "ssh_delete_file", args{"path": w.path("kept")}); err == nil {
		t.Error("a tool that is off was called")
	}

	p.wantRefusal(p.run("new", "rm kept"), events.CodeMiddleware)
	if a := p.want(p.run("new", "cat kept"), events.Exited, "key [REDACTED]\n"); !a.Redacted || !strings.Contains(a.text, " redacted") {
		t.Errorf("the result does not say that it is redacted:\n%s", a.text)
	}

	p.wantRefusal(p.call("ssh_write_file", args{"path": w.path("kept"), "content": "lost"}), events.CodeTool)
	p.wantRefusal(p.run("new", "touch ran"), events.CodeDenied)
	w.wantFile("kept", "key sk-123\n")
	w.wantFile("ran", "")
}

func TestTheLowerCeilingHolds(t *testing.T) {
	w := newWorld(t, anything)
	const threeCents = "echo a; echo b; echo c"
	w.wantRefusal(w.stdio("--max-cents", "2").run("new", threeCents), events.CodeOverCeiling)
	w.setSettings("max_cents: 2\n")
	p := w.stdio("--max-cents", "50")
	w.wantRefusal(p.run("new", threeCents), events.CodeOverCeiling)
	w.want(p.run("new", "echo a"), events.Exited, "a\n")
}
