package mcp

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"testing"

	"qalsh/events"
)

// wire speaks to a server a line at a time, and holds each line that comes back to be JSON-RPC.
type wire struct {
	*world
	server *exec.Cmd
	in     io.WriteCloser
	out    *bufio.Reader
	calls  int
}

type message struct {
	Version string `json:"jsonrpc"`
	ID      int    `json:"id"`
	Method  string `json:"method"`
	Result  *struct {
		Structure answer `json:"structuredContent"`
	} `json:"result"`
	Error *struct{ Code int } `json:"error"`
}

const initialize = `{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}`

func (w *world) wire(flags ...string) *wire {
	w.Helper()
	x := &wire{world: w, server: w.home.Command(append([]string{"mcp"}, flags...)...)}
	x.server.Stderr = w.Output()
	var err error
	x.in, err = x.server.StdinPipe()
	w.check(err)
	out, err := x.server.StdoutPipe()
	w.check(err)
	x.out = bufio.NewReader(out)
	w.check(x.server.Start())
	w.Cleanup(x.close)
	x.send(initialize)
	x.response()
	x.send(`{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	return x
}

func (x *wire) close() {
	if x.server.ProcessState == nil {
		x.check(x.in.Close())
		for x.next() != nil {
			continue
		}
		x.check(x.server.Wait())
	}
}

func (x *wire) send(line string) {
	_, err := io.WriteString(x.in, line+"\n")
	x.check(err)
}

func toolCall(id int, tool string, arguments args) string {
	raw, _ := json.Marshal(arguments) // of strings and numbers
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":%q,"arguments":%s}}`, id, tool, raw)
}

func (x *wire) ask(tool string, arguments args) {
	x.calls++
	x.send(toolCall(x.calls, tool, arguments))
}

// next returns nil at the end.
func (x *wire) next() *message {
	x.Helper()
	line, err := x.out.ReadBytes('\n')
	if err != nil && len(line) == 0 {
		return nil
	}
	var m message
	if err := json.Unmarshal(line, &m); err != nil || m.Version != "2.0" || m.Method == "" && m.Result == nil && m.Error == nil {
		x.Fatalf("standard output has %q, which is not JSON-RPC (%v)", line, err)
	}
	return &m
}

func (x *wire) response() *message {
	x.Helper()
	for m := x.next(); m != nil; m = x.next() {
		if m.Method == "" {
			return m
		}
	}
	x.Fatal("the server has exited")
	return nil
}

func (x *wire) run(arguments args) answer {
	x.Helper()
	x.ask("ssh_run_command", arguments)
	return x.response().Result.Structure
}

func TestStandardOutputHasOnlyJSONRPC(t *testing.T) {
	w := bareWorld(t)
	x := w.wire("--verbose")
	down, err := w.home.Serve("down", anything)
	w.check(err)
	w.check(down.Pair(w.home, "me"))
	w.check(down.Stop())

	for _, host := range []string{"local", "down"} {
		x.ask("list_ssh_hosts", nil)
		x.ask("ssh_run_command", args{"host": host, "command": "echo hi", "shell_id": "new"})
		x.ask("ssh_read_file", args{"host": host, "path": w.path("f")})
		x.ask("ssh_write_file", args{"host": host, "path": w.path("f"), "content": "x"})
		x.ask("ssh_edit_file", args{"host": host, "path": w.path("f"), "old_text": "x", "new_text": "y"})
		x.ask("ssh_list_files", args{"host": host, "path": w.work})
		x.ask("ssh_delete_file", args{"host": host, "path": w.path("f")})
		x.ask("ssh_job", args{"host": host, "action": "list"})
	}
	for range x.calls {
		m := x.response()
		if m.Result == nil {
			t.Fatalf("call %d got the protocol error %d", m.ID, m.Error.Code)
		}
		if a := m.Result.Structure; m.ID > 9 != (a.Error != "") {
			t.Errorf("call %d gave %+v; only those to the host that is down should fail", m.ID, a)
		}
	}
}

func TestABadMessageGetsAnErrorAndTheServerGoesOn(t *testing.T) {
	x := newWorld(t, anything).wire()
	for line, code := range map[string]int{
		"hello":                       -32700,
		`{"jsonrpc":"2.0","id":1,`:    -32700,
		"7":                           -32600,
		`{"id":1,"method":"ping"}`:    -32600,
		"[]":                          -32600,
		strings.Repeat("x", 9<<20):    -32600,
		toolCall(99, "ssh_sudo", nil): -32602,
	} {
		x.send("\r\n" + line)
		if m := x.response(); m.Error == nil || m.Error.Code != code {
			t.Errorf("%.40q gave %+v, want the error %d", line, m, code)
		}
	}
	if a := x.run(args{"command": "echo ok", "shell_id": "new"}); a.Stdout != "ok\n" {
		t.Errorf("the next call gave %+v", a)
	}
}

func TestCallsSentTogetherKeepTheirOrder(t *testing.T) {
	x := newWorld(t, anything).wire()
	shell := x.run(args{"command": "true", "shell_id": "new"}).Shell
	const calls = 40
	var lines []string
	var want strings.Builder
	for n := range calls {
		lines = append(lines, toolCall(100+n, "ssh_run_command", args{"command": fmt.Sprintf("echo %d >> order", n), "shell_id": shell}))
		fmt.Fprintln(&want, n)
	}
	x.send(strings.Join(lines, "\n"))
	for range calls {
		x.response()
	}
	x.wantFile("order", want.String())
}

func TestTheEndOfInputStopsOnlyForegroundCommands(t *testing.T) {
	w := newWorld(t, anything)
	x := w.wire("--wait", "1s")
	x.run(args{"command": blocker("async"), "shell_id": "new", "async": true})
	if a := x.run(args{"command": blocker("detached"), "shell_id": "new"}); a.JobID == "" {
		t.Fatalf("the call gave %+v", a)
	}
	x.ask("ssh_run_command", args{"command": blocker("waiting"), "shell_id": "new"})
	async, detached, waiting := w.awaitBlocker("async"), w.awaitBlocker("detached"), w.awaitBlocker("waiting")
	x.close()
	w.awaitGone(detached)
	w.awaitGone(waiting)
	if !alive(async) {
		t.Error("the async job was stopped")
	}
	w.wantIn(w.operate("audit", "--json"), string(events.Cancelled))
}

func TestAScriptIsAnsweredThoughItsInputEndsAtOnce(t *testing.T) {
	w := newWorld(t, anything)
	server := w.home.Command("mcp")
	const batch = `[{"jsonrpc":"2.0","id":1,"method":"ping"},{"jsonrpc":"2.0","method":"notifications/initialized"},{"jsonrpc":"2.0","id":2,"method":"tools/list"}]`
	server.Stdin = strings.NewReader(strings.Replace(initialize, "2025-06-18", "2025-03-26", 1) + "\n" + batch)
	output, err := server.Output()
	w.check(err)
	var responses []message
	_, second, _ := strings.Cut(string(output), "\n")
	if err := json.Unmarshal([]byte(second), &responses); err != nil || len(responses) != 2 || responses[0].Result == nil || responses[1].Result == nil {
		t.Errorf("the batch got %+v (%v) in:\n%s", responses, err, output)
	}
}

func TestAnIDInUseIsRejected(t *testing.T) {
	x := newWorld(t, anything).wire()
	x.send(toolCall(7, "ssh_run_command", args{"command": blocker("first"), "shell_id": "new"}))
	x.send(toolCall(7, "ssh_run_command", args{"command": "echo x > ran", "shell_id": "new"}))
	if m := x.response(); m.Error == nil {
		t.Fatalf("the second call gave %+v", m)
	}
	x.unblock("first")
	if m := x.response(); m.ID != 7 || m.Result.Structure.Stdout != "one\ntwo\n" {
		t.Errorf("the first call gave %+v", m)
	}
	x.wantFile("ran", "")
}
