package mcp

import (
	"os"
	"testing"

	"qalsh/events"
)

func TestShellsStayApartAndOutlastTheServer(t *testing.T) {
	w := newWorld(t, anything+"allow_env: [V]\n")
	w.check(os.Mkdir(w.path("sub"), 0o700))
	p := w.stdio()
	a := p.want(p.run("new", "cd sub; export V='x y'; false"), events.Exited, "").Shell
	const look = `pwd; echo "$V"`
	if b := p.want(p.run("new", look), events.Exited, w.work+"\n\n"); b.Shell == a || !*b.FreshShell {
		t.Errorf("a second shell is:\n%s", b.text)
	}
	p.close()
	p = w.stdio()
	if again := p.want(p.run(a, look), events.Exited, w.path("sub")+"\nx y\n"); again.Shell != a || *again.FreshShell {
		t.Errorf("the first shell is now:\n%s", again.text)
	}
}

func TestAnUnknownShellRunsNothing(t *testing.T) {
	p := newWorld(t, anything).stdio()
	known := p.run("new", "true").Shell
	mistyped := known[:5] + "0" + known[6:] // base 32 has no 0
	for _, shell := range []string{"default", mistyped, known[:len(known)-1], "default"} {
		if a := p.wantRefusal(p.run(shell, "echo x > ran"), events.CodeChatUnknown); a.Shell != "" {
			t.Errorf("the refusal offers the shell %s", a.Shell)
		}
		p.wantRefusal(p.call("ssh_write_file", args{"path": "ran", "content": "x", "shell_id": shell}), events.CodeChatUnknown)
	}
	p.wantFile("ran", "")
}

func TestAShellIsGoodBeforeADeviceKnowsIt(t *testing.T) {
	w := newWorld(t, anything)
	w.check(os.Mkdir(w.path("sub"), 0o700))
	p := w.stdio()
	// The scan refuses this before the device looks for the chat.
	shell := p.wantRefusal(p.run("new", "echo $(date)"), events.CodeSyntax).Shell
	p.want(p.run(shell, "cd sub"), events.Exited, "")

	w.addDevice("second", anything) // while the server runs
	pwd := func(host string) answer {
		return p.call("ssh_run_command", args{"command": "pwd", "shell_id": shell, "host": host, "request_id": "1"})
	}
	if a := p.want(pwd("second"), events.Exited, w.work+"\n"); !*a.FreshShell {
		t.Errorf("on a second host the shell is not said to be fresh:\n%s", a.text)
	}
	p.want(pwd("box"), events.Exited, w.path("sub")+"\n")
}

func TestARequestIDRunsOnceInItsShell(t *testing.T) {
	w := newWorld(t, anything)
	p := w.stdio()
	send := func(shell, id, command string) answer {
		return p.call("ssh_run_command", args{"command": command, "shell_id": shell, "request_id": id})
	}
	const add = "echo x >> count"
	first, otherChat := send("new", "1", add), send("new", "1", add)
	if otherChat.Replayed || otherChat.Shell == first.Shell {
		t.Errorf("two chats collided on the id 1:\n%s", otherChat.text)
	}
	w.wantFile("count", "x\nx\n")

	p.close()
	p = w.stdio()
	if again := p.want(send(first.Shell, "1", add), events.Exited, ""); !again.Replayed || again.ID != first.ID {
		t.Errorf("the retry gave:\n%s", again.text)
	}
	p.wantRefusal(send(first.Shell, "1", "echo y >> count"), events.CodeIDReused)
	w.wantFile("count", "x\nx\n")

	const unique = "f3b1c09a 77d2/4e6b"
	opened := send("new", unique, add)
	for range 2 {
		if again := send("new", unique, add); !again.Replayed || again.Shell != opened.Shell {
			t.Errorf("the retry of a new shell's first call gave:\n%s", again.text)
		}
	}
	w.wantFile("count", "x\nx\nx\n")

	remove := args{"path": w.path("count"), "request_id": unique}
	p.want(p.call("ssh_delete_file", remove), events.Exited, "")
	p.want(p.call("ssh_delete_file", remove), events.Exited, "")
}

func TestARetryOfACallThatWasGivenUpRunsNothing(t *testing.T) {
	p := newWorld(t, anything).stdio()
	call := args{"command": blocker("pid"), "shell_id": "new", "request_id": "1"}
	cancel := p.begin(call)
	pid := p.awaitBlocker("pid")
	cancel()
	p.awaitGone(pid)
	p.unblock("pid")
	p.want(p.call("ssh_run_command", call), events.Cancelled, "one\n")
	p.wantFile("pid", pid+"\n")
}
